"""Random tabular MDPs, as in RL²: each episode is a new problem that the agent must explore."""

import jax
import jax.numpy as jnp

from jaxcomp import FiniteTask, Tables, static, traced


class RandomMDP(FiniteTask):
    states: int = static(3, low=2)
    choices: int = static(2, low=2)
    steps: int = static(20, low=1)
    noise: float = traced(0.3, low=0)

    def draw(self, key):
        reward_key, transition_key = jax.random.split(key)
        weights = jax.random.exponential(transition_key, (self.states, self.choices, self.states))
        return Tables(
            steps=self.steps,
            rewards=jax.random.normal(reward_key, (self.states, self.choices)),
            transitions=weights / jnp.sum(weights, axis=-1, keepdims=True),
            noise=self.noise,
        )
