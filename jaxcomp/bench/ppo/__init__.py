"""The benchmark of PPO."""
