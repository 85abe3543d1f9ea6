"""Train `PPO` with its network in a kernel: one that plays finite tasks, and one for any other task."""

import functools
from collections.abc import Sequence
from typing import Any

from jaxcomp.agents.encoder import observation_size
from jaxcomp.agents.ppo import PPO
from jaxcomp.errors import KernelUnavailable
from jaxcomp.kernels import cpu
from jaxcomp.kernels.driver import subclass, train_in_turn
from jaxcomp.kernels.ppo import plain, tabular
from jaxcomp.kernels.ppo.calls import Library
from jaxcomp.protocol import Kernel
from jaxcomp.support.overrides import require_stock_training

MOST_UNITS = 256  # past this XLA's products are as fast, and a kernel takes long to compile
MOST_VALUES = 2**25  # of inputs, or of a layer's outputs in one update, so that offsets fit 32 bits


def _needs(learner: PPO) -> dict[str, bool]:
    widest = max(learner.hidden_size, learner.head_size, observation_size(learner.seen_task))
    return {
        "a smaller batch": learner.environments * learner.length * widest <= MOST_VALUES,
        "encoder=none": learner.encoder == "none",
        "auxiliary_loss=none": not learner.has_auxiliary_loss,
        "core.layers=1": learner.core_keywords["layers"] == 1,
        "a head_size above 0": learner.head_size > 0,
        f"layers of at most {MOST_UNITS} units": max(learner.hidden_size, learner.head_size) <= MOST_UNITS,
    }


def fused_class(learner: PPO, target: Sequence[str] = (cpu.NATIVE,)) -> type[PPO]:
    """The subclass whose `train` goes through a kernel that is built for this learner's sizes."""
    driver: Any = tabular if learner.is_tabular else plain
    if unmet := [need for need, is_met in (_needs(learner) | driver.needs(learner)).items() if not is_met]:
        raise KernelUnavailable(f"the fused kernel needs {unmet[0]}")
    library = Library(cpu.library(driver.SOURCE, driver.constants(learner), target))
    stock: type = type(learner)
    return subclass(stock, driver.METHODS, library)


def build(learner: PPO, platform: str, requested: bool) -> Kernel:
    require_stock_training(learner, PPO)
    if platform != "cpu":
        raise KernelUnavailable(f"PPO has no fused kernel for a {platform.upper()}")
    return functools.partial(train_in_turn, fused_class(learner))
