"""How often a search's networks get each table of a held-out item right: `python lookup_halves.py DIR`."""

import sys

import jax
import numpy as np

import jaxcomp
from jaxcomp.reports.stats import mean
from jaxcomp.tasks.lookup import Lookup


def halves(folder: str, seed: int) -> np.ndarray:
    task = Lookup()
    episodes = task.splits()["heldout"]
    right = jax.vmap(jaxcomp.restore(folder, seed))(episodes).argmax(-1) == episodes.targets
    bits = np.asarray(right[episodes.targets >= 0]).reshape(len(right), -1)[:, :-1]  # less the dot
    return bits.reshape(-1, 2, task.bits).all(2).mean(0)


if __name__ == "__main__":
    shares = np.array([halves(sys.argv[1], seed) for seed in jaxcomp.load(sys.argv[1])["seed"]])
    for name, column in zip(("first", "second"), shares.T, strict=True):
        print(f"{name} table: {mean(column).text(percent=True)}, {len(column)} networks")
