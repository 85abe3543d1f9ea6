"""People on the compositional bandit task: their files, their regret, and models fitted to them."""
