"""The manual's Python examples run, its commands and experiment files are accepted, and its links lead on."""

import re
import runpy
import shlex
import sys
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest

from jaxcomp import cli
from jaxcomp.sweeps import execute, forecast, idle, results, slurm
from jaxcomp.sweeps.experiment import SCALES, Experiment, built_in
from jaxcomp.sweeps.job import Job

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def found(pattern):
    return [
        pytest.param(text, id=f"{page.name}-{index}")
        for page in PAGES
        for index, text in enumerate(re.findall(pattern, page.read_text().replace("\\\n", " "), re.M | re.S))
    ]


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("code", found(r"^```python\n(.*?)^```"))
def test_python_examples_run(code):
    exec(code, {"__name__": __name__})


@pytest.mark.parametrize("text", found(r"^```toml\n(.*?)^```"))
def test_experiment_files_are_accepted(text):
    Path("example.toml").write_text(text)
    assert Job(Experiment.read("example.toml"), Path("out")).prepare()[1]


@pytest.mark.parametrize("line", found(r"(?:^|`)(jaxcomp run [a-z][^`\n]* --out [^`\n]*)"))
def test_run_commands_are_accepted(line, monkeypatch):
    """They take hours, so this stops where training would start."""
    jobs = []
    for module, name in ((execute, "execute"), (forecast, "forecast"), (slurm, "submit")):
        monkeypatch.setattr(module, name, lambda job, *_: jobs.append(job) or [])
    monkeypatch.setattr(idle, "remember", lambda *_: None)
    monkeypatch.setattr(results, "summary", lambda _: pd.DataFrame())
    monkeypatch.setattr(sys, "argv", [*shlex.split(line, comments=True), "--out", "out"])
    with pytest.raises(SystemExit, match="0"):
        cli.main()
    assert not replace(jobs[0], origin=None).is_done()


@pytest.mark.parametrize("name", built_in())
def test_every_scale_of_a_shipped_experiment_is_accepted(name):
    experiment = Experiment.read(name)
    assert experiment.description and experiment.scales.keys() <= set(SCALES)
    for each in (experiment, *map(experiment.at_scale, experiment.scales)):
        assert not Job(each, Path("out")).is_done()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    links = re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
    assert not [link for link in links if not (page.parent / link).exists()]


def test_the_tables_of_results_are_those_of_the_committed_runs():
    for page, text in runpy.run_path(str(ROOT / "docs" / "results" / "tables.py"))["rewritten"]().items():
        assert text == page.read_text("utf-8") and text.count("<!--") >= 5
