"""examples/study.py, which docs/tutorial.md shows."""

import ast
import re
import subprocess
import sys
from types import ModuleType

import pandas as pd
import pytest
from places import ROOT

import jaxcomp

SCRIPT = ROOT / "examples" / "study.py"
SOURCE = SCRIPT.read_text("utf-8")
PROMISED = re.findall(r"`((?:tables|figures)/\S+)`", (ROOT / "docs" / "tutorial.md").read_text("utf-8"))


def missing(folder):
    return {name for name in PROMISED if not (folder / "out/room" / name).exists()}


def test_the_tutorial_is_short_and_uses_only_public_names():
    (task,) = (each for each in ast.parse(SOURCE).body if isinstance(each, ast.ClassDef))
    assert len(SOURCE.splitlines()) - (task.end_lineno - task.lineno) <= 60
    assert set(re.findall(r"jaxcomp\.(\w+)", SOURCE)) <= set(jaxcomp.__all__) and "._" not in SOURCE


def test_the_tutorial_runs_briefly(tmp_path, monkeypatch):
    brief = {
        "1_000_000": '2000, "hidden_size": 8, "evaluation_episodes": 8, "evaluate_every": 1',
        '"gru", "lstm", "none"': '"gru"',
        "samples=8": "samples=2",
        "seeds=5": "seeds=2",
        "static(5": "static(3",
        '"out/room", "goal"': '"out/room", "goal", episodes=100',
    }
    source = SOURCE
    for long, short in brief.items():
        assert long in source
        source = source.replace(long, short)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "__main__", script := ModuleType("__main__"))
    exec(source, vars(script))
    # One core has no ranking.
    assert len(PROMISED) > 2 and missing(tmp_path) <= {"tables/ranking.tex", "tables/pairs.tex"}


@pytest.mark.slow
def test_the_tutorials_study_finds_what_it_says(tmp_path):
    done = subprocess.run([sys.executable, SCRIPT], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0 and not missing(tmp_path), done.stderr
    returns = jaxcomp.load(tmp_path / "out/room").groupby("core")["episode_return"]
    assert list(returns.size()) == [5] * 3 and returns.mean().idxmin() == "none"
    scores = pd.read_csv(tmp_path / "out/room/figures/decoding-goal.csv")
    first, last = (scores[scores["time"] == time] for time in (0, 39))
    assert (first["score"] - first["chance"]).abs().max() < 0.02 and last["score"].max() > 0.5
    command = [
        sys.executable,
        "-m",
        "jaxcomp",
        "record",
        "out/room",
        "--out",
        "steps.parquet",
        "--seeds",
        "1",
    ]
    done = subprocess.run([*command, "--episodes", "2"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0 and "goal" in pd.read_parquet(tmp_path / "steps.parquet"), done.stderr
