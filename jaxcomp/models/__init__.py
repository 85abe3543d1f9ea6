"""Flax modules: no training loops."""
