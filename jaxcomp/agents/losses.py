"""What a loss is given, and the actor-critic's own losses.

A loss maps `(outputs, batch)` to `(loss, metrics)`, with one value for each step in every array. The agent
leaves out the steps after an episode's end, and averages over the rest.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx

from jaxcomp.cores import modules
from jaxcomp.cores.configurable import Configurable, keywords, settings_class
from jaxcomp.errors import UsageError
from jaxcomp.protocol import Config, traced
from jaxcomp.support.names import resolve
from jaxcomp.tasks.episodic.task import Episodic

FORM = (
    "A loss is a jaxcomp.Loss or a function. It takes (outputs, batch), and returns the loss and a dict of "
    "metrics, each with one value for each step. See docs/agents.md."
)


class Outputs(NamedTuple):
    """What the network makes of a batch's steps, `[T, B, ...]`. Gradients flow through all of it."""

    hidden: Any
    """The core's outputs."""
    policy: Any
    """It has `log_probability(action)` and `entropy()`, and either `logits` or `mean` and `log_sd`."""
    value: jax.Array
    """In the units of `Batch.target`."""
    span: Any = None
    """The discounted steps that remain, if `value` is for each of them."""
    gaps: Any = None
    """Each action's predicted gap, if the network has a head for it."""


class Batch(NamedTuple):
    """T steps of B copies of the task, `[T, B, ...]`."""

    observation: jax.Array
    """Flat and not normalised, with any feedback at its end."""
    episode_start: jax.Array
    """Whether the agent's memory was blank before the step."""
    action: jax.Array
    """As the policy drew it, so a continuous one is not yet mapped into its bounds."""
    reward: jax.Array
    """After the task's `scale`."""
    next_observation: jax.Array
    """It is 0 where `terminal`."""
    done: jax.Array
    """Whether the episode ended, or for a task of several episodes the last one."""
    terminal: jax.Array
    """Whether it ended with no value to bootstrap from."""
    draw: Any
    """The task's hidden draw."""
    info: Any
    """What the environment's step returned as such."""
    gaps: Any = None
    """Under gaps: each action's, less the one that the policy expected, in `advantage`'s units."""
    span: Any = None
    """As in the outputs."""
    mask: Any = None
    """False on the steps after an episode's end, which count for nothing."""
    log_probability: Any = None
    """Of the action, under the weights that drew it."""
    advantage: Any = None
    target: Any = None
    """The λ-return, in the critic's units."""


Result = tuple[jax.Array, dict[str, jax.Array]]
LossFunction = Callable[[Outputs, Batch], Result]


def policy_gradient(outputs: Outputs, batch: Batch) -> Result:
    return -outputs.policy.log_probability(batch.action) * batch.advantage, {}


def clipped_surrogate(outputs: Outputs, batch: Batch, clip: float) -> Result:
    log_ratio = outputs.policy.log_probability(batch.action) - batch.log_probability
    ratio = jnp.exp(log_ratio)
    clipped = jnp.clip(ratio, 1 - clip, 1 + clip)
    metrics = {"approximate_kl": ratio - 1 - log_ratio, "clip_fraction": jnp.float32(ratio != clipped)}
    return -jnp.minimum(ratio * batch.advantage, clipped * batch.advantage), metrics


def value_error(outputs: Outputs, batch: Batch) -> Result:
    error = (outputs.value - batch.target) ** 2
    # A value for each remaining step has errors that shrink with their number, which would mute early steps.
    return error if batch.span is None else error * batch.span, {"value_loss": error}


def entropy_bonus(outputs: Outputs, batch: Batch) -> Result:
    entropy = outputs.policy.entropy()
    return -entropy, {"entropy": entropy}


class Loss(Configurable):
    """A loss that is added to an agent's own. A subclass defines `__call__`, and `setup` if it has a head.

    Its fields that are declared with `static` or `traced` become the settings `auxiliary_loss.NAME`.
    """

    weight: float = traced(1.0, low=0)
    """The factor on this loss. At 0 it changes nothing, and its head does not learn."""

    def setup(self, hidden_size: int, task: Episodic, rngs: nnx.Rngs) -> None:
        """Make any weights. `hidden_size` is the length of `outputs.hidden`."""

    def __call__(self, outputs: Outputs, batch: Batch) -> Result:
        """The loss and named metrics, each `[T, B]`. The metrics' means become curves."""
        raise NotImplementedError(f"{type(self).__name__} needs a `__call__` method")


class AuxiliaryLoss(nnx.Module):
    """A user's `Loss` or function, by its name."""

    METRIC = "mean_auxiliary_loss"  # a grid over losses has the column `auxiliary_loss`

    def __init__(
        self, name: str, settings: Config | None, hidden_size: int, task: Episodic, rngs: nnx.Rngs
    ) -> None:
        chosen = keywords(settings or loss_settings(name)())
        self.name, self.weight, found = name, chosen["weight"], resolve("loss", name)
        with modules.explained("loss", name, FORM):
            self.loss = found(hidden_size, task, rngs, **chosen) if _is_class(found) else found
        self.eval()

    def __call__(self, outputs: Outputs, batch: Batch) -> Result:
        with modules.explained("loss", self.name, FORM):
            loss, metrics = self.loss(outputs, batch)
            for name, values in ("loss", loss), *metrics.items():
                if jnp.shape(values) != batch.mask.shape:
                    raise TypeError(f"its {name} has the shape {jnp.shape(values)}, not {batch.mask.shape}")
        if self.METRIC in metrics:
            raise UsageError(
                f"The loss '{self.name}' has a metric '{self.METRIC}'. That is taken: rename it."
            )
        return loss, {name: jnp.float32(values) for name, values in {self.METRIC: loss, **metrics}.items()}


def _is_class(loss: Any) -> bool:
    return isinstance(loss, type) and issubclass(loss, Loss)


def loss_settings(name: str) -> type[Config]:
    if name == "none":
        return settings_class()
    found = resolve("loss", name)
    return settings_class(found if _is_class(found) else Loss)
