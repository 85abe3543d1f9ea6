"""Environments and data sets: pure JAX, no learning."""
