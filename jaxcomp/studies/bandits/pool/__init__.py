"""The bandit on the reward functions that people played."""
