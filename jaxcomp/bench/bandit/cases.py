"""The bandit benchmark: the meta-RL agent on episodes of 15 trials, with one Adam update after each."""

from functools import partial

import jax

from jaxcomp.bench.bandit.plain import flax_vmap, torch_loop
from jaxcomp.bench.harness import Case, Place, through_sweep
from jaxcomp.learners.a2c import A2C
from jaxcomp.tasks.bandit import Bandit

TITLE = "Bandit A2C, 15 trials, one Adam update an episode, float32"
LEARNER = A2C(task=Bandit(), episodes=2**30)  # so that no timing reaches the run's end


def cases(place: Place) -> list[Case]:
    if place == "accelerator":
        ours = plain = [1024, 4096]
    else:
        ours, plain = [10 * jax.local_device_count()], [5, 10, 20]
    rows = [
        Case("XLA path", partial(through_sweep, LEARNER), ours),
        Case("Plain Flax vmap", partial(flax_vmap, LEARNER), plain, baseline="Flax"),
    ]
    if place != "accelerator":
        rows.append(Case("Plain PyTorch, one process", partial(torch_loop, LEARNER), baseline="PyTorch"))
    return rows
