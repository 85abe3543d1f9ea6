"""The benchmark of A2C."""
