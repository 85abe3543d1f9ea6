"""`LookupNetwork`'s forward and backward passes, arranged for training many networks at once.

Autodiff of a scan adds to the weight gradient on every step, so under `vmap` that sum passes through
memory on every step. Here the scan yields only the gates' gradients, and one product forms the weights'.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from jaxcomp.models.lookup import Weights
from jaxcomp.tasks.tokens import NO_TARGET, Episode

EVALUATION_BATCH = 1024  # bounds the memory that a large split takes


class Trace(NamedTuple):
    """What the forward pass leaves on each step."""

    gates: jax.Array  # after their nonlinearity
    cell: jax.Array
    said: jax.Array  # the output token that the next step sees

    @property
    def hidden(self) -> jax.Array:
        return self.gates[..., -self.cell.shape[-1] :] * jnp.tanh(self.cell)


def _dense(matrix: jax.Array, x: jax.Array) -> jax.Array:
    return x @ matrix[:-1] + matrix[-1]


def _logits(weights: Weights, hidden: jax.Array) -> jax.Array:
    return _dense(weights.output, jax.nn.sigmoid(_dense(weights.sigmoid, hidden)))


def _delayed(x: jax.Array) -> jax.Array:
    return jnp.concatenate([jnp.zeros_like(x[:1]), x[:-1]])


def _forward(weights: Weights, episode: Episode, teacher: bool) -> Trace:
    size, outputs = len(weights.sigmoid) - 1, weights.output.shape[1]
    recurrent, bias = weights.lstm[:size], weights.lstm[-1]
    by_input, by_output = weights.lstm[size : -outputs - 1], weights.lstm[-outputs - 1 : -1]
    # sigmoid(x) = (1 + tanh(x / 2)) / 2, so that one operation serves all four gates
    scale = jnp.asarray(np.repeat([0.5, 0.5, 1, 0.5], size), jnp.float32)

    def step(carry: tuple, now: Episode) -> tuple[tuple, Trace]:
        hidden, cell, previous = carry
        drive = bias + by_input[now.inputs] + jnp.where(previous == NO_TARGET, 0, by_output[previous])
        gates = scale * jnp.tanh(scale * (drive + hidden @ recurrent)) + (1 - scale)
        i, f, g, o = jnp.split(gates, 4)
        cell = f * cell + i * g
        hidden = o * jnp.tanh(cell)
        said = now.targets
        if not teacher:
            said = jnp.where(said == NO_TARGET, said, jnp.argmax(_logits(weights, hidden)))
        said = said.astype(jnp.int32)
        return (hidden, cell, said), Trace(gates, cell, said)

    zeros = jnp.zeros(size, jnp.float32)
    return jax.lax.scan(step, (zeros, zeros, jnp.int32(NO_TARGET)), episode)[1]


def _backward(weights: Weights, trace: Trace, d_hidden: jax.Array) -> jax.Array:
    """The gradient of the gates' sums, `[T, 4H]`, given the read-out's gradient of the hidden states."""
    recurrent = weights.lstm[: d_hidden.shape[1]]
    i, f, g, o = jnp.split(trace.gates, 4, axis=1)
    squashed = jnp.tanh(trace.cell)
    # Whatever needs no later step is computed for all steps at once.
    slopes = g * i * (1 - i), _delayed(trace.cell) * f * (1 - f), i * (1 - g * g), squashed * o * (1 - o)

    def step(carry: tuple, now: tuple) -> tuple[tuple, jax.Array]:
        (dh, dc), (from_readout, through_output, forget, slope) = carry, now
        dh += from_readout
        dc += dh * through_output
        d_gates = slope * jnp.concatenate([dc, dc, dc, dh])
        return (recurrent @ d_gates, dc * forget), d_gates

    zeros = jnp.zeros_like(d_hidden[0])
    steps = d_hidden, o * (1 - squashed * squashed), f, jnp.concatenate(slopes, axis=1)
    return jax.lax.scan(step, (zeros, zeros), steps, reverse=True)[1]


def correct_tokens(weights: Weights, episodes: Episode) -> jax.Array:
    """On which steps the network, fed its own output, is right: `bool[N, T]`. So is one with no target."""

    def one(episode: Episode) -> jax.Array:
        return _forward(weights, episode, teacher=False).said == episode.targets

    return jax.lax.map(one, episodes, batch_size=EVALUATION_BATCH)


def correct(weights: Weights, episodes: Episode) -> jax.Array:
    """Whether it gets every token of each episode right: `bool[N]`."""
    return correct_tokens(weights, episodes).all(axis=1)


def loss_and_gradient(
    weights: Weights, episodes: Episode, teacher: bool, stop_at_error: bool
) -> tuple[jax.Array, Weights]:
    """Cross-entropy summed over each answer and averaged over the episodes, `int32[B, T]`."""
    trace = jax.vmap(lambda episode: _forward(weights, episode, teacher))(episodes)

    def loss(weights: Weights, hidden: jax.Array) -> jax.Array:
        logits, counted = _logits(weights, hidden), episodes.targets != NO_TARGET
        if stop_at_error:
            wrong = counted & (jnp.argmax(logits, axis=-1) != episodes.targets)
            counted &= jnp.cumsum(wrong, axis=1) == wrong
        losses = optax.softmax_cross_entropy(logits, jax.nn.one_hot(episodes.targets, logits.shape[-1]))
        return jnp.where(counted, losses, 0).sum() / len(hidden)

    value, (gradient, d_hidden) = jax.value_and_grad(loss, (0, 1))(weights, trace.hidden)
    d_gates = jax.vmap(_backward, (None, 0, 0))(weights, trace, d_hidden)
    outputs = weights.output.shape[1]
    seen = [
        jax.vmap(_delayed)(trace.hidden),
        jax.nn.one_hot(episodes.inputs, len(weights.lstm) - len(weights.sigmoid) - outputs),
        jax.vmap(_delayed)(jax.nn.one_hot(trace.said, outputs)),
        jnp.ones((*episodes.inputs.shape, 1)),
    ]
    return value, gradient._replace(lstm=jnp.einsum("bti,btj->ij", jnp.concatenate(seen, axis=-1), d_gates))
