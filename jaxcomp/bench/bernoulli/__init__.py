"""The Bernoulli bandit benchmark."""
