"""The bandit paper's recurrent actor-critic, with a backward pass arranged for speed.

Acting has already run the LSTM forward. `recall` differentiates through the record of that pass, and
forms the weight gradient as one product, where autodiff of a scan would add to it on every step.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx


class Memory(NamedTuple):
    cell: jax.Array
    hidden: jax.Array


class Tape(NamedTuple):
    """One LSTM step's record: its whole input, its gates after their nonlinearity, and the cell before."""

    inputs: jax.Array
    gates: jax.Array
    cell: jax.Array


def outer(inputs: jax.Array, gradients: jax.Array) -> jax.Array:
    """A kernel's gradient, summed over all leading axes."""
    inputs, gradients = (x.reshape(-1, x.shape[-1]) for x in (inputs, gradients))
    # Left alone, XLA folds the transpose into the product, and takes a far slower route on a CPU.
    return jax.lax.optimization_barrier(inputs.T) @ gradients


@jax.custom_vjp
def product(inputs: jax.Array, kernel: jax.Array) -> jax.Array:
    return inputs @ kernel


product.defvjp(
    lambda inputs, kernel: (inputs @ kernel, (inputs, kernel)),
    lambda saved, gradient: (gradient @ saved[1].T, outer(saved[0], gradient)),
)


def advance(gates: jax.Array, cell: jax.Array) -> Memory:
    i, f, g, o = jnp.split(gates, 4, axis=-1)
    cell = f * cell + i * g
    return Memory(cell, o * jnp.tanh(cell))


@jax.custom_vjp
def recall(kernel: jax.Array, bias: jax.Array, tape: Tape) -> jax.Array:
    """The hidden states `[T, ..., H]` of a tape that these weights made, differentiable in the weights."""
    return advance(tape.gates, tape.cell).hidden


def recall_backward(saved: tuple[jax.Array, Tape], d_hidden: jax.Array) -> tuple:
    kernel, tape = saved
    recurrent = jax.lax.optimization_barrier(kernel[-d_hidden.shape[-1] :].T)
    i, f, g, o = jnp.split(tape.gates, 4, axis=-1)
    squashed = jnp.tanh(f * tape.cell + i * g)
    # Whatever needs no later step is computed for all steps at once.
    slopes = g * i * (1 - i), tape.cell * f * (1 - f), i * (1 - g * g), squashed * o * (1 - o)

    def step(later: Memory, now: tuple) -> tuple[Memory, jax.Array]:
        from_heads, through_output, forget, slopes = now
        dh = later.hidden + from_heads
        dc = later.cell + dh * through_output
        d_gates = jnp.concatenate([d * s for d, s in zip((dc, dc, dc, dh), slopes, strict=True)], axis=-1)
        return Memory(dc * forget, d_gates @ recurrent), d_gates

    zeros = jnp.zeros_like(d_hidden[0])
    steps = d_hidden, o * (1 - squashed**2), f, slopes
    d_gates = jax.lax.scan(step, Memory(zeros, zeros), steps, reverse=True)[1]
    return outer(tape.inputs, d_gates), d_gates.reshape(-1, d_gates.shape[-1]).sum(0), None


recall.defvjp(lambda kernel, bias, tape: (recall(kernel, bias, tape), (kernel, tape)), recall_backward)


class ActorCritic(nnx.Module):
    """An LSTM, one shared layer, then one layer each for the policy and the value, all of `size` units."""

    def __init__(self, inputs: int, actions: int, size: int, rngs: nnx.Rngs) -> None:
        def dense(inputs: int, outputs: int) -> nnx.Linear:
            return nnx.Linear(inputs, outputs, dot_general=dot_general, rngs=rngs)

        self.size = size
        self.lstm = nnx.Linear(inputs + size, 4 * size, rngs=rngs)
        self.shared = dense(size, size)
        self.actor, self.policy = dense(size, size), dense(size, actions)
        self.critic, self.value = dense(size, size), dense(size, 1)

    def blank(self) -> Memory:
        """The memory at an episode's start."""
        return Memory(jnp.zeros(self.size), jnp.zeros(self.size))

    def step(self, memory: Memory, observation: jax.Array) -> tuple[Memory, Tape]:
        inputs = jnp.concatenate([observation, memory.hidden], axis=-1)
        # sigmoid(x) = (1 + tanh(x / 2)) / 2, so one operation serves all four gates.
        scale = jnp.asarray(np.repeat([0.5, 0.5, 1, 0.5], self.size), jnp.float32)
        gates = scale * jnp.tanh(scale * self.lstm(inputs)) + (1 - scale)
        return advance(gates, memory.cell), Tape(inputs, gates, memory.cell)

    def heads(self, hidden: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The policy's logits `[..., actions]` and the value `[...]`."""
        shared = jax.nn.relu(self.shared(hidden))
        actor, critic = jax.nn.relu(self.actor(shared)), jax.nn.relu(self.critic(shared))
        return self.policy(actor), self.value(critic)[..., 0]

    def act(self, key: jax.Array, memory: Memory, observation: jax.Array) -> tuple[Memory, jax.Array]:
        """Take in an observation, and draw an action."""
        memory, _ = self.step(memory, observation)
        return memory, jax.random.categorical(key, self.heads(memory.hidden)[0])

    def recall(self, tape: Tape) -> tuple[jax.Array, jax.Array]:
        """The logits and values along a tape `[T, ...]` that `step` made with these same weights."""
        assert self.lstm.bias is not None
        return self.heads(recall(self.lstm.kernel[...], self.lstm.bias[...], tape))

    def __call__(self, observations: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The logits `[T, actions]` and values `[T]` along one episode's observations `[T, inputs]`."""

        def step(memory: Memory, observation: jax.Array) -> tuple[Memory, jax.Array]:
            memory, _ = self.step(memory, observation)
            return memory, memory.hidden

        return self.heads(jax.lax.scan(step, self.blank(), observations)[1])


def dot_general(inputs: jax.Array, kernel: jax.Array, *_: Any, **__: Any) -> jax.Array:
    """`product`, in the form that `nnx.Linear` calls."""
    return product(inputs, kernel)
