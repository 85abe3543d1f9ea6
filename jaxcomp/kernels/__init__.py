"""Fused kernels, and the code that builds and loads them."""
