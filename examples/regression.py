"""A whole learner: online linear regression by gradient descent."""

import jax
import jax.numpy as jnp

from jaxcomp import Learner, static, traced


class Regression(Learner):
    steps: int = static(2000, low=0)
    features: int = static(8, low=1)
    learning_rate: float = traced(0.01, low=0)

    def init(self, keys):
        return {"weights": jax.random.normal(keys.init, (self.features,)), "key": keys.order, "step": 0}

    def train(self, state, steps):
        def update(_, state):
            # The draw depends on the step alone, so a resumed run sees the same examples.
            x = jax.random.normal(jax.random.fold_in(state["key"], state["step"]), (self.features,))
            gradient = jax.grad(lambda w: (x @ w - x.sum()) ** 2 / 2)(state["weights"])
            weights = state["weights"] - self.learning_rate * gradient
            return state | {"weights": weights, "step": state["step"] + 1}

        return jax.lax.fori_loop(0, steps, update, state)

    def evaluate(self, state):
        return {"error": jnp.mean((state["weights"] - 1) ** 2)}

    def weights(self, state):
        return state["weights"]
