"""Supervised tasks whose episodes are sequences of tokens: the base class for tasks of your own."""

from typing import NamedTuple

import jax

from jaxcomp.protocol import Config

NO_TARGET = -1


class Episode(NamedTuple):
    """One input token a step, and the output token due on that step. Both are `int32[T]`.

    A target of -1 means that no answer is due. Steps after the last target are padding.
    """

    inputs: jax.Array
    targets: jax.Array


class TokenTask(Config):
    """A source of episodes, all padded to one length. Its fields are its settings."""

    @property
    def input_size(self) -> int:
        """The number of input tokens: inputs lie in `range(input_size)`."""
        raise NotImplementedError(f"{type(self).__name__} needs `input_size`, the number of input tokens")

    @property
    def output_size(self) -> int:
        """The number of output tokens: targets lie in `range(output_size)`, or are -1."""
        raise NotImplementedError(f"{type(self).__name__} needs `output_size`, the number of output tokens")

    @property
    def episodes(self) -> int:
        """How many episodes a run trains on."""
        raise NotImplementedError(f"{type(self).__name__} needs `episodes`, the length of a run")

    def sample(self, key: jax.Array, episode_index: jax.Array) -> Episode:
        """Draw one training episode. `key` is this episode's own; the traced index allows a curriculum."""
        raise NotImplementedError(f"{type(self).__name__} needs a `sample` method")

    def splits(self) -> dict[str, Episode]:
        """Named batches of episodes, `int32[N, T]`. Each gives a `<name>_accuracy` column."""
        raise NotImplementedError(f"{type(self).__name__} needs a `splits` method")
