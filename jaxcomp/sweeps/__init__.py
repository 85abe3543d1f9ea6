"""The sweep: seeds and grids, chunks, devices, checkpoints and results, for any learner."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from jaxcomp.paths import local_path

if TYPE_CHECKING:
    import pandas as pd


def sweep(
    experiment: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    seeds: int | range | None = None,
    settings: Mapping[str, Any] | None = None,
    grid: Mapping[str, Iterable[Any]] | None = None,
    kernel: str = "auto",
    chunk: int | None = None,
    shard: tuple[int, int] = (0, 1),
    device: str = "auto",
    sample: Mapping[str, Any] | None = None,
    samples: int | None = None,
) -> pd.DataFrame:
    """Train the runs of an experiment that the folder `out` lacks, and return all its results.

    Args:
        experiment: A name from `jaxcomp list`, or the path of a TOML file.
        out: The sweep's folder. The same call again resumes it.
        seeds: A number of seeds from 0, or a range. The experiment gives the default.
        settings: Values that replace the experiment's.
        grid: For each key, the values to try. Every seed runs in every combination.
        kernel: "auto", "xla" or "fused".
        chunk: How many runs to train at once. By default it follows the free memory.
        shard: `(i, n)` trains only the i-th of n equal shares, counting from 0.
        device: "auto", "cpu", "gpu" or "tpu".
        sample: For a random search, the range of each traced key: `(low, high)` or `(low, high, "log")`.
        samples: How many times to draw from the ranges. Asking for more later adds only the new ones.
    """
    from jaxcomp.sweeps.execute import execute
    from jaxcomp.sweeps.experiment import Experiment
    from jaxcomp.sweeps.job import Job
    from jaxcomp.sweeps.results import load

    folder = local_path(out)
    chosen = Experiment.read(experiment).override(seeds, settings, grid, sample, samples)
    execute(Job(chosen, folder, kernel, chunk, shard, device))
    return load(folder)
