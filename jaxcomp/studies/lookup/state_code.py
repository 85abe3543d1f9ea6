"""The finite-state automaton that composes lookup tables, and its 29-unit code (the paper's Section 4.1)."""

from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np

from jaxcomp.tasks.lookup import SYMBOLS
from jaxcomp.tasks.tokens import NO_TARGET, Episode

EMPTY = -1
DOT = SYMBOLS.index(".")
SEGMENTS = {"A: table": 8, "B: next table": 8, "C: argument": 6, "D: position": 3, "E: bits said": 4}
UNITS = sum(SEGMENTS.values())
READ_OUT = np.repeat([name[0] in "ACD" for name in SEGMENTS], list(SEGMENTS.values()))
"""The units that decide the next output, and the only ones that the sigmoid layer is connected to."""


class Registers(NamedTuple):
    """Segments A to E. Each entry is a small number, or `EMPTY`."""

    table: jax.Array
    next_table: jax.Array
    argument: jax.Array  # 3 bits
    position: jax.Array
    output_bits: jax.Array  # 2 bits


def _append(bits: jax.Array, bit: jax.Array, wanted: jax.Array) -> jax.Array:
    """`bits` with `bit` in its first empty place, if `wanted`."""
    return jnp.where(wanted & (jnp.arange(len(bits)) == jnp.sum(bits != EMPTY)), bit, bits)


def _step(now: Registers, token: jax.Array, previous: jax.Array) -> Registers:
    """The state after reading `token`, given the `previous` output."""
    letter, answering = token - len(SYMBOLS), now.position != EMPTY
    continued = Registers(
        table=jnp.where((letter >= 0) & (now.table == EMPTY), letter, now.table),
        next_table=jnp.where((letter >= 0) & (now.table != EMPTY), letter, now.next_table),
        argument=_append(now.argument, token, token < DOT),
        position=now.position + (answering | (token == DOT)),
        output_bits=_append(now.output_bits, previous, answering),
    )
    # After a table's third bit, its result becomes the argument of the next table.
    popped = Registers(
        table=now.next_table,
        next_table=jnp.int32(EMPTY),
        argument=jnp.append(now.output_bits, previous),
        position=jnp.where(now.next_table == EMPTY, EMPTY, 0),
        output_bits=jnp.full(2, EMPTY),
    )
    return jax.tree.map(lambda a, b: jnp.where(now.position == 2, a, b), popped, continued)


def previous_outputs(episode: Episode) -> jax.Array:
    """The output before each step, `[T]`, if the episode's targets are the outputs."""
    return jnp.append(NO_TARGET, episode.targets[:-1])


def state_code(episode: Episode) -> jax.Array:
    """The automaton's state after each step, as zeros and ones, `[T, 29]`. It knows no table's entries."""
    chex.assert_rank(list(episode), 1)

    def step(now: Registers, seen: tuple[jax.Array, jax.Array]) -> tuple[Registers, Registers]:
        now = _step(now, *seen)
        return now, now

    start = Registers(*(jnp.full(shape, EMPTY, jnp.int32) for shape in ((), (), 3, (), 2)))
    _, states = jax.lax.scan(step, start, (episode.inputs, previous_outputs(episode)))
    codes = map(jax.nn.one_hot, states, (8, 8, 2, 3, 2))
    return jnp.concatenate([code.reshape(len(episode.inputs), -1) for code in codes], axis=1)
