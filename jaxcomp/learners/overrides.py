"""Keeps a fused kernel from a subclass whose training it does not do."""

import inspect

from jaxcomp.errors import KernelUnavailable
from jaxcomp.protocol import Learner

# Every other method counts as training, so that one added later is safe until it is listed here.
NOT_TRAINING = {"check", "evaluate", "fused", "init", "model", "replace", "weights"}


def require_stock_training(learner: Learner, parent: type[Learner]) -> None:
    """Raise `KernelUnavailable` if the learner's class overrides a method that `parent` trains with."""
    for name, method in vars(parent).items():
        trains = inspect.isfunction(method) and not name.startswith("__") and name not in NOT_TRAINING
        if trains and getattr(type(learner), name) is not method:
            raise KernelUnavailable(
                f"{type(learner).__name__} overrides `{name}`, "
                f"and the fused kernel trains only as {parent.__name__} does"
            )
