"""A folder written by a release opens, whole, in every later one. Never regenerate these fixtures."""

import shutil
from pathlib import Path

import jax
import numpy as np
from flax import nnx
from pandas.testing import assert_frame_equal

import jaxcomp
from jaxcomp.sweep.engine import Engine
from jaxcomp.sweep.results import status

FIXTURES = Path(__file__).parent / "fixtures"
SWEEP = {
    "seeds": 2,
    "settings": {"hidden_size": 4, "atomic_episodes": 150, "mixed_episodes": 150, "evaluate_every": 100},
    "grid": {"weight_decay": [0.0, 0.02]},
    "kernel": "xla",
}


def test_format_1_reads_and_resumes(tmp_path, monkeypatch):
    """Seed 0 is done, and seed 1 stopped after 200 of its 300 episodes."""
    old = shutil.copytree(FIXTURES / "format-1", tmp_path / "old")
    done = jaxcomp.load(old)
    assert list(done["seed"]) == [0, 0] and list(done["weight_decay"]) == [0.0, 0.02]
    assert list(jaxcomp.load_curves(old)["step"]) == 2 * [100, 200, 300]
    assert "missing  2" in status(old)
    jaxcomp.sweep("lookup-search", tmp_path / "new", **SWEEP)

    trained, train = [], Engine.train
    monkeypatch.setattr(Engine, "train", lambda *args: trained.append(args[-1]) or train(*args))
    table = jaxcomp.sweep("lookup-search", old, **SWEEP)
    assert sum(trained) == 100
    assert_frame_equal(table.query("seed == 0").reset_index(drop=True), done)
    assert len(jaxcomp.load_curves(old)) == 12
    for seed in (0, 1):
        models = (jaxcomp.restore(folder, seed, weight_decay=0.02) for folder in (old, tmp_path / "new"))
        for ours, fresh in zip(*(jax.tree.leaves(nnx.state(model)) for model in models), strict=True):
            np.testing.assert_allclose(ours, fresh, atol=1e-3)  # another machine rounds otherwise
