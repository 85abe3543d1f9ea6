import jax.numpy as jnp
from flax import nnx

from jaxcomp.agents.losses import Batch, Outputs
from jaxcomp.studies.bandits.prediction import RewardPrediction
from jaxcomp.tasks.bandit import Bandit


def test_only_the_played_arms_prediction_is_held_to_its_reward():
    loss = RewardPrediction(4, Bandit(), nnx.Rngs(0))
    loss.head.bias[...] = jnp.arange(6.0)
    batch = Batch(None, None, jnp.array([[5, 2]]), jnp.array([[5.0, -1]]), *[None] * 5)
    errors, _ = loss(Outputs(jnp.zeros((1, 2, 4)), None, None), batch)
    assert errors.tolist() == [[0, 9]]
