"""A supervised token task: read some digits and a stop sign, then write the digits backwards."""

import itertools

import jax
import jax.numpy as jnp

from jaxcomp import Episode, TokenTask, static

DIGITS = 4
STOP, BLANK = DIGITS, DIGITS + 1


class Reverse(TokenTask):
    length: int = static(4, low=2, high=7)
    episodes: int = static(20_000, low=0)

    input_size = DIGITS + 2
    output_size = DIGITS

    def strings(self, held_out):
        """One string in seven is never trained on."""
        every = itertools.product(range(DIGITS), repeat=self.length)
        return jnp.array([string for index, string in enumerate(every) if (index % 7 == 0) == held_out])

    def episode(self, digits):
        inputs = jnp.concatenate([digits, jnp.array([STOP]), jnp.full(self.length - 1, BLANK)])
        targets = jnp.concatenate([jnp.full(self.length, -1), digits[::-1]])  # -1: no answer is due
        return Episode(inputs, targets)

    def sample(self, key, episode_index):
        return self.episode(jax.random.choice(key, self.strings(held_out=False)))

    def splits(self):
        return {
            "train": jax.vmap(self.episode)(self.strings(held_out=False)),
            "heldout": jax.vmap(self.episode)(self.strings(held_out=True)),
        }
