"""The manual's code runs, its commands and experiment files are accepted, and its links lead on."""

import re
import runpy
import shlex
import subprocess
import sys
import tomllib
from dataclasses import replace
from pathlib import Path
from types import ModuleType

import pandas as pd
import pytest
import typer.main
from manual import FENCE, PAGES, blocks, commands, prose, quoted_commands
from places import ROOT

from jaxcomp import cli
from jaxcomp.agents import defaults
from jaxcomp.reports import cells
from jaxcomp.sweeps.plan.experiment import SCALES, Experiment, built_in
from jaxcomp.sweeps.plan.schema import Schema
from jaxcomp.sweeps.run import execute, forecast, idle, slurm
from jaxcomp.sweeps.run.job import Job

TUTORIAL = ROOT / "docs" / "tutorial.md"
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
SHORT = {
    "episodes": 200,
    "state_episodes": 200,
    "atomic_episodes": 200,
    "mixed_episodes": 200,
    "training_episodes": 200,
    "generation_steps": 200,
    "evaluation_episodes": 100,
    "total_steps": 10_000,
}
# Commands that need a cluster, a reader's own data, or many minutes at any size.
OUT_OF_REACH = r"--slurm|path/to/|\.zip|\.csv|^jaxcomp (reproduce|bench)"


def on_each_page(find):
    return [
        pytest.param(item, id=f"{page.name}-{index}")
        for page in PAGES
        for index, item in enumerate(find(page))
    ]


def python_blocks(page):
    return [] if page == TUTORIAL else blocks(page, "python")


def shortened(code):
    for key, most in SHORT.items():
        code = re.sub(rf'(?<="{key}": )[\d_]+', lambda old, most=most: str(min(int(old[0]), most)), code)
    return code


def calls_of(program):
    def find(page):
        return [words for words in commands(page) + quoted_commands(page) if words[0] == program]

    return on_each_page(find)


def runnable(page):
    return [
        words
        for words in commands(page)
        if words[0] == "jaxcomp" and not re.search(OUT_OF_REACH, " ".join(words))
    ]


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(idle, "remember", lambda *_: None)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_block_is_of_a_kind_that_is_tested(page):
    kinds = {kind for kind, _ in FENCE.findall(page.read_text("utf-8"))}
    assert kinds <= {"python", "sh", "toml", "text"} and "```" not in prose(page)
    assert {words[0] for words in commands(page)} <= {"jaxcomp", "make", "pip", "python", "source"}


def test_the_tutorial_shows_the_whole_of_its_script():
    """test_tutorial.py runs that."""
    _, *script = filter(None, (ROOT / "examples" / "study.py").read_text().splitlines())
    assert [*filter(None, "".join(blocks(TUTORIAL, "python")).splitlines())] == script


@pytest.mark.parametrize("code", on_each_page(python_blocks))
def test_python_blocks_run_briefly(code, monkeypatch):
    monkeypatch.setattr(defaults, "MOST_WORK", 30 * SHORT["total_steps"])  # for a block that sets no length
    monkeypatch.setitem(sys.modules, "__main__", script := ModuleType("__main__"))
    exec(shortened(code), vars(script))


@pytest.mark.slow
@pytest.mark.parametrize(
    "code",
    on_each_page(
        lambda page: [
            code for code in python_blocks(page) if code != shortened(code) or page.name == "README.md"
        ]
    ),
)
def test_python_blocks_run_at_full_length(code):
    Path("script.py").write_text(code, "utf-8")
    done = subprocess.run([sys.executable, "script.py"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    if code in blocks(ROOT / "README.md", "python"):  # what its picture shows
        rewards = pd.read_csv("out/hill/figures/adaptation.csv").groupby("agent")["mean"].mean()
        assert rewards["oracle"] > rewards["all runs"] > rewards["gittins"] > rewards["random"]


@pytest.mark.parametrize("text", on_each_page(lambda page: blocks(page, "toml")))
def test_experiment_files_are_accepted(text):
    Path("example.toml").write_text(text)
    assert Job(Experiment.read("example.toml"), Path("out")).prepare()[1]


def build_learners(job):
    """Each checks its settings as it is built. Tracing them all would take minutes."""
    plan, schema = job._plan()
    if plan.data or plan.parts.get("task") == "bandit-pool":  # these read a user's own files
        return
    for group in {0, len(plan.groups) - 1}:
        assert 0 <= schema.build(plan.values(group, 0)).steps < 2**31


def parse(words):
    parser, rest = typer.main.get_command(cli.app), words[1:]
    while hasattr(parser, "commands"):
        parser = parser.commands[rest.pop(0)]
    parser.make_context("jaxcomp", rest)


@pytest.mark.parametrize("words", calls_of("jaxcomp"))
def test_commands_are_accepted(words, command, monkeypatch):
    """A sweep may take hours, so this stops where training would start."""
    parse(words)
    if words[1] == "run":
        jobs = []
        for module, name in ((execute, "execute"), (forecast, "forecast"), (slurm, "submit")):
            monkeypatch.setattr(module, name, lambda job, *_: jobs.append(job) or [])
        monkeypatch.setattr(cells, "rank_cells", lambda _: pd.DataFrame())
        command(*words[1:], "--out", "out")
        build_learners(replace(jobs[0], origin=None))


@pytest.mark.slow
@pytest.mark.parametrize("page", [*filter(runnable, PAGES)], ids=lambda page: page.name)
def test_a_pages_commands_run_in_order_on_short_sweeps(page, command, monkeypatch):
    do = cli._do

    def brief(job):
        whole = job.experiment
        keys = Schema.for_experiment(whole).settings
        short = {key: most for key, most in SHORT.items() if key in keys}
        return replace(job, experiment=whole.override(whole.seeds[:4], short))

    monkeypatch.setattr(cli, "_do", lambda jobs, cluster: do([*map(brief, jobs)], cluster))
    for words in runnable(page):
        command(*words[1:])


@pytest.mark.parametrize("words", calls_of("make"))
def test_make_has_the_targets_and_variables(words):
    makefile = (ROOT / "Makefile").read_text()
    assert all(f"$({word.partition('=')[0]})" in makefile for word in words if "=" in word)
    done = subprocess.run([*words, "--dry-run", "PYTHON=python3"], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    for line in re.findall(r"^\.venv/bin/(jaxcomp .*)", done.stdout, re.M):
        parse(shlex.split(line))


@pytest.mark.parametrize("words", calls_of("python"))
def test_scripts_exist(words):
    assert (ROOT / words[1]).is_file()


@pytest.mark.parametrize("words", calls_of("pip"))
def test_pip_is_given_our_extras_and_our_wheel(words):
    extras = ",".join(re.findall(r"\[(.*)\]", words[-1]))
    assert set(filter(None, extras.split(","))) <= PROJECT["optional-dependencies"].keys()
    if words[-1].endswith(".whl"):
        assert words[-1] == f"jaxcomp-{PROJECT['version']}-py3-none-any.whl"


@pytest.mark.parametrize("name", built_in())
def test_every_scale_of_a_shipped_experiment_is_accepted(name):
    experiment = Experiment.read(name)
    assert experiment.description and experiment.scales.keys() <= set(SCALES)
    for each in (experiment, *map(experiment.at_scale, experiment.scales)):
        build_learners(Job(each, Path("out")))


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / file if file else page
        assert target.exists(), file
        assert not anchor or anchor in anchors(target), f"{file}#{anchor}"


def test_the_pages_that_the_code_names_exist():
    sources = [*ROOT.glob("jaxcomp/**/*.py"), *ROOT.glob("experiments/*.toml")]
    named = {name for file in sources for name in re.findall(r"docs/[\w-]+\.md", file.read_text("utf-8"))}
    assert not [name for name in named if not (ROOT / name).exists()]


def test_the_tables_of_results_are_those_of_the_committed_runs():
    for page, text in runpy.run_path(str(ROOT / "docs" / "results" / "tables.py"))["rewritten"]().items():
        assert text == page.read_text("utf-8") and "<!--" in text
