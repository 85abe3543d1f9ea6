"""A folder of any release opens whole, restores and resumes. Never change or regenerate the fixtures.

In each, seed 0 is done, and seed 1 was stopped part of the way, unless it has no steps.
"""

import json
import shlex
import shutil
import sys

import numpy as np
import pytest
from outputs import AGENTS, FIXTURES, NAMES, UNTRAINED, outputs, recorded, tables, unpack
from pandas.testing import assert_frame_equal

import jaxcomp
from jaxcomp.registry import LEARNERS
from jaxcomp.sweeps.plan.plan import Former, Plan
from jaxcomp.sweeps.plan.schema import Schema
from jaxcomp.sweeps.run import execute
from jaxcomp.sweeps.run.engine import Engine
from jaxcomp.sweeps.run.job import Job
from jaxcomp.sweeps.store import migration
from jaxcomp.sweeps.store.folder import Folder

SHARED = " --seeds 2 --chunk 1 --set evaluate_every=10"
COMMANDS = {
    "format-1": "lookup-search --seeds 2 --set hidden_size=4 --set atomic_episodes=150"
    " --set mixed_episodes=150 --set evaluate_every=100 --grid weight_decay=0,0.02",
    "own": "own_task.toml --seeds 2 --set gae_lambda=0.5",
}
for line in (FIXTURES / "first-release" / "commands.txt").read_text().splitlines()[1:]:
    COMMANDS[line.split()[0]] = line  # the first line's experiment is no longer shipped
for release in "format-2", "format-3":
    for line in (FIXTURES / release / "commands.txt").read_text().splitlines():
        COMMANDS[line.split()[0]] = line.partition(" ")[2] + SHARED
# Each format, and each learner whose state the migration changes, resumes in every run.
QUICK = "format-1", "lookup-evolution", "bandit-bounded", "ppo", "continued", "tabular"
REPEATS = "own", "continued", "plain"  # of agents that other folders have


def slow_unless(is_quick):
    return [pytest.param(name, marks=[] if is_quick(name) else [pytest.mark.slow]) for name in NAMES]


@pytest.fixture(autouse=True)
def root(tmp_path, monkeypatch):
    monkeypatch.chdir(unpack(tmp_path))
    shutil.copy(FIXTURES / "first-release" / "own_task.toml", tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    yield tmp_path
    sys.modules.pop("own_task", None)


def assert_as_recorded(name, part, found, tolerance):
    right = {}
    for path in FIXTURES.rglob("outputs.npz"):
        with np.load(path) as stored:
            right |= {key.split("/")[2]: stored[key] for key in stored if key.startswith(f"{name}/{part}/")}
    assert right
    for key, value in right.items():
        np.testing.assert_allclose(found[key], value, rtol=0, atol=tolerance, err_msg=key)


def test_every_learner_has_a_folder():
    assert {Folder(name).plan().parts["learner"] for name in NAMES} == set(LEARNERS)


@pytest.mark.parametrize("name", slow_unless(lambda name: name not in REPEATS))
def test_a_folder_opens_whole_and_restores_to_the_recorded_outputs(root, name, command):
    assert_as_recorded(name, "tables", tables(root / name), 0)
    assert "failed   0" in command("status", name).out
    if name not in UNTRAINED:
        assert_as_recorded(name, "restored", outputs(root / name, 0), 1e-6)
    if name in AGENTS:
        assert_as_recorded(name, "recorded", recorded(root / name), 1e-6)


@pytest.mark.parametrize("name", slow_unless(QUICK.__contains__))
def test_a_folder_resumes_from_its_checkpoint_as_its_own_release_did(root, name, command, monkeypatch):
    if name == "continued":
        command("resume", "sampled", "--kernel=xla")
    done, manifest = jaxcomp.load(name), (root / name / "sweep.json").read_bytes()
    saved = [int(path.name.partition("@")[2]) for path in (root / name).glob("checkpoints/*")]
    trained, train = [], Engine.train
    monkeypatch.setattr(Engine, "train", lambda *args: trained.append(args[-1]) or train(*args))
    command("resume", name, "--kernel=xla", "--seeds=2")

    assert sum(trained) == jaxcomp.load_curves(name)["step"].max() - max(saved, default=0)
    assert_frame_equal(jaxcomp.load(name).query("seed == 0")[list(done)].reset_index(drop=True), done)
    assert (root / name / "sweep.json").read_bytes() == manifest and not (root / name / "damaged").exists()
    # Another machine rounds otherwise, and training carries that on.
    assert_as_recorded(name, "resumed-tables", tables(root / name), 1e-3)
    if name not in UNTRAINED:
        assert_as_recorded(name, "resumed", outputs(root / name, 1), 1e-3)


@pytest.mark.parametrize("name", COMMANDS)
def test_the_command_that_wrote_a_folder_still_matches_it(name, command, monkeypatch):
    plans = []
    monkeypatch.setattr(execute, "execute", lambda job: plans.append(job._plan()[0]))
    monkeypatch.setattr("jaxcomp.sweeps.run.idle.remember", lambda *_: None)
    command("run", *shlex.split(COMMANDS[name]), "--out", name)
    assert plans == [Folder(name).plan()]


@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=[pytest.mark.slow] * (name != "own")) for name in NAMES if "evol" not in name],
)
def test_a_folder_is_evaluated_to_its_own_results(name):
    own = jaxcomp.load(name)
    assert_frame_equal(jaxcomp.evaluate(name)[list(own)], own, atol=1e-4)


def test_a_tuning_opens_whole(root):
    assert_as_recorded("tuned", "tables", tables(root / "tuned"), 0)
    assert jaxcomp.restore("tuned", int(jaxcomp.load("tuned")["seed"][0])).blank() is not None


def test_every_default_that_has_changed_is_frozen():
    frozen = json.loads((FIXTURES / "format-2" / "defaults.json").read_text())
    for name, defaults in frozen.items():
        role = "learner" if name in LEARNERS else "task"
        player = {"lookup": "supervised", "chains": "supervised", "machine-tasks": "seq2seq"}.get(name, "ppo")
        plan = Plan(
            "", {"learner": player, role: name}, {}, {}, [], None, former=Former(2, migration.DEFAULTS, {})
        )
        today = Schema.of(plan).defaults()
        changed = {key for key, value in defaults.items() if today.get(f"{role}.{key}", value) != value}
        assert changed <= {"discount"}, name  # which each folder states


def test_an_old_folder_goes_on_after_an_edited_comment_but_not_after_an_edited_task(root, command, refused):
    code = (root / "own_task.py").read_text()
    (root / "own_task.py").write_text(code.replace("100 * params.core", "1000 * params.core"))
    assert "behaves otherwise" in refused("resume", "own", "--seeds=2")
    del sys.modules["own_task"]
    (root / "own_task.py").write_text(f"# a comment\n{code}")
    assert Job.resuming(root / "own")[0].prepare()


def test_an_old_table_of_another_grid_is_not_counted(root, capsys):
    (own,) = root.glob("format-1/results/*")
    shutil.copy(own, other := own.with_stem("g0-000002-000004"))
    assert len(jaxcomp.load("format-1")) == 2 and f"{other} comes from another" in capsys.readouterr().err


def test_an_old_folder_knows_its_metrics():
    assert Folder("sampled").plan().ranking == ("regret", -1)
    assert Folder("own").plan().ranking == ("episode_return", 1)
    assert Folder("chains").plan().metric("depth_3_accuracy") == ("higher", 0, 1)


def test_zeroed_weights_without_a_digest_get_true_advice(root):
    chunk = root / "format-1" / "weights" / "g0-000000-000001" / "state.lstm" / "0.0.0"
    chunk.write_bytes(bytes(chunk.stat().st_size))
    with pytest.raises(jaxcomp.UsageError, match=r"is damaged\. Run that seed again in another folder"):
        jaxcomp.restore("format-1", 0, weight_decay=0.0)
