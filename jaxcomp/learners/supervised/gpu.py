"""The CUDA kernel for `Supervised`, and the check that it must pass on each card before it trains."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxcomp.errors import KernelUnavailable
from jaxcomp.kernels import build, cuda
from jaxcomp.learners.supervised import fused
from jaxcomp.learners.supervised.state import TrainState
from jaxcomp.protocol import Kernel, Keys

if TYPE_CHECKING:
    from jaxcomp.learners.supervised.learner import Supervised

TOLERANCE = 1e-3  # rounding gives about 1e-5, and one wrong weight in the paper's network about 7e-3


def capability(devices: Sequence[Any]) -> int:
    """The cards' compute capability, such as 90."""
    found = {str(getattr(device, "compute_capability", "")).replace(".", "") for device in devices}
    if not all(each.isdigit() for each in found):
        raise KernelUnavailable("the CUDA kernel needs an NVIDIA card")
    if len(found) > 1:
        raise KernelUnavailable("the CUDA kernel needs cards of one kind (choose with $CUDA_VISIBLE_DEVICES)")
    return int(found.pop())


def load(learner: Supervised, devices: Sequence[Any]) -> str:
    """Build the kernel for these cards, and return its name for `ffi_call`."""
    return build.register(cuda.library(fused.constants(learner), capability(devices)), "CUDA")


def _distance(start: TrainState, found: TrainState, expected: TrainState) -> float:
    """The largest error in any array, as a share of how far training moved that array. NaN stays NaN."""
    shares = [
        np.linalg.norm(a - b) / np.maximum(np.linalg.norm(b - before), 1e-30)
        for before, a, b in zip(*map(jax.tree.leaves, jax.device_get((start, found, expected))), strict=True)
    ]
    return float(np.max(shares))


def disagreement(
    target: str, learner: Supervised, devices: Sequence[Any], runs: int = 3, episodes: int = 12
) -> float:
    """How far the kernel lands from the XLA path, on the device where it is worst."""

    def start(probe: Supervised, seed: jax.Array, first: jax.Array) -> TrainState:
        state = probe.init(Keys(*jax.random.split(jax.random.PRNGKey(seed))))
        return state._replace(episode=first, adam=state.adam._replace(count=first))

    # The user's rates may be too small to show an error. Runs start at the beginning, just before the stale
    # weights are refreshed, and at the end of the curriculum.
    probe = learner.replace(
        learning_rate=1e-3, anneal_fraction=0.0, weight_decay=1.0, weight_decay_from=0, precision="float32"
    )
    firsts = np.resize([0, learner.staleness - episodes // 2, learner.steps - episodes], runs).clip(0)
    probes = jax.tree.map(lambda value: jnp.full(runs, value), probe)
    states = jax.jit(jax.vmap(start))(probes, np.arange(runs), firsts.astype(np.int32))
    arguments = probes, states, np.int32(episodes)
    expected = jax.jit(jax.vmap(type(probe).train, (0, 0, None)))(*arguments)
    kernel = jax.jit(functools.partial(fused.train, target, block=8))  # several launches
    return float(
        np.max([_distance(states, kernel(*jax.device_put(arguments, d)), expected) for d in devices])
    )


@functools.cache
def _check(target: str, learner: Supervised, devices: tuple[Any, ...]) -> None:
    try:
        error = disagreement(target, learner, devices)
    except jax.errors.JaxRuntimeError as failure:
        raise KernelUnavailable(f"the CUDA kernel did not run: {str(failure).splitlines()[0]}") from failure
    if not error <= TOLERANCE:
        raise KernelUnavailable(
            f"the CUDA kernel failed its self-check: it differs from XLA by {error:.2g} of an update, "
            f"and the limit is {TOLERANCE}"
        )


def gpu_kernel(learner: Supervised, requested: bool) -> Kernel:
    if not requested:
        raise KernelUnavailable("the CUDA kernel has not been tested on a card, so it needs --kernel fused")
    devices = tuple(jax.local_devices())
    target = load(learner, devices)
    _check(target, learner, devices)
    return functools.partial(fused.train, target)
