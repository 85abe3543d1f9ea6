"""Jagadish et al.: agents and people compose reward functions."""
