"""The A2C kernel for a learner that takes its own steps: it plays one batch, and gives the gradient.

It takes one run's `weights`, and then the `arguments` of one update, as kernel.py describes them. It returns
the gradient, and `float32[7]`: the sum of the policy's entropies, and then `Totals.powers`.
"""

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree

from jaxcomp.agents.a2c import A2C, Totals
from jaxcomp.agents.agent import Weights
from jaxcomp.kernels import cpu, driver
from jaxcomp.kernels.agent import kernel
from jaxcomp.kernels.build import register
from jaxcomp.protocol import Kernel
from jaxcomp.support.compiler import Thorough

SOURCE = "agent/gradient_cpu.cc"


def totals(
    target: str, learner: A2C, weights: Weights, key: jax.Array, step: jax.Array
) -> tuple[None, Totals]:
    """`A2C.totals` without the loss, which Adam does not read."""
    flat, unravel = ravel_pytree(weights.params)
    call = jax.ffi.ffi_call(target, [jax.ShapeDtypeStruct((n,), jnp.float32) for n in (len(flat), 7)])
    gradient, sums = call(flat, *kernel.arguments(1, learner, key, jnp.int32(0), step // learner.batch_size))
    powers = sums[1:].reshape(2, 3)
    metrics = {"entropy": sums[0], "value_loss": powers[0, 2]}
    return None, Totals(jnp.float32(jnp.nan), unravel(gradient), metrics, powers)


def trainer(learner: A2C, sizes: dict[str, float], target: tuple[str, ...] = (cpu.NATIVE,)) -> Kernel:
    """The learner's own `train`, with its `totals` from the kernel."""
    name = register(cpu.library(SOURCE, sizes, target), "cpu")
    stock: type = type(learner)
    return Thorough(driver.train_in_turn, driver.subclass(stock, (totals,), name))
