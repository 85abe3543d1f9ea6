"""An auxiliary loss: predict what each arm pays, from the rewards of the arms that were played."""

import jax.numpy as jnp
from flax import nnx

from jaxcomp.agents.losses import Batch, Loss, Outputs, Result
from jaxcomp.tasks.episodic.task import Episodic


class RewardPrediction(Loss):
    def setup(self, hidden_size: int, task: Episodic, rngs: nnx.Rngs) -> None:
        self.head = nnx.Linear(hidden_size, task.actions, rngs=rngs)

    def __call__(self, outputs: Outputs, batch: Batch) -> Result:
        predicted = jnp.take_along_axis(self.head(outputs.hidden), batch.action[..., None], axis=-1)
        return (predicted[..., 0] - batch.reward) ** 2, {}
