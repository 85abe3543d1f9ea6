"""The first evaluation episode of one trained run."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxcomp import loops
from jaxcomp.protocol import Learner, State
from jaxcomp.sweeps.read.trained import Trained, TrainedFolder

MOST_STEPS = 500
COLUMNS = "played", "inner_episode", "observation", "action", "reward", "value", "policy"


def _transcript(learner: Learner, state: State) -> dict[str, jax.Array]:
    with loops.first_steps(MOST_STEPS):
        played = learner.transcript(state, jnp.int32(0))
    return {name: played[name][:MOST_STEPS] for name in COLUMNS if name in played}


def first_episode(sweep: TrainedFolder, values: Mapping[str, Any], seed: int) -> dict[str, np.ndarray]:
    """Arrays `[T, ...]` of the run with this seed and these values of the keys, if it earns rewards."""
    if not sweep.has_rewards:
        return {}
    run = sweep.plan.run(*sweep.plan.matching(values)[0], seed)
    trained = Trained(sweep, run.group, np.array([run.start]), {})
    sweep.require_unchanged(run.group)
    if trained.unknowable(_transcript):
        return {}
    found = trained.apply_to_first(_transcript)
    played = found["played"].astype(bool)
    return {name: found[name][played] for name in COLUMNS[1:] if name in found}
