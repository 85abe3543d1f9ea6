"""Configs of format 2 that no fixture has. Each is the PPO fixture's, changed as 5723a4f would write it."""

import json
import zipfile
from functools import reduce

import jax.numpy as jnp
import numpy as np
import optax
import pytest
from outputs import FIXTURES

from jaxcomp import UsageError
from jaxcomp.sweeps.plan.experiment import Experiment
from jaxcomp.sweeps.plan.schema import Schema
from jaxcomp.sweeps.run.job import Job
from jaxcomp.sweeps.run.origin import _same_key
from jaxcomp.sweeps.store import migration
from jaxcomp.sweeps.store.folder import Folder
from jaxcomp.sweeps.store.state import flatten, pick

OF_BERNOULLI = "arms", "trials", "prior"
GYMNAX = {"max_steps": 0, "bootstrap": True}


def decaying(learning_rate, weight_decay=0.5):
    return optax.adamw(learning_rate, weight_decay=weight_decay)


@pytest.fixture
def old(monkeypatch):
    def plan(settings, grid, task="bernoulli"):
        with zipfile.ZipFile(FIXTURES / "format-2" / "folders.zip") as archive:
            stored = json.loads(archive.read("ppo/sweep.json"))
        del stored["format"], stored["digest"]
        dropped = {*grid, *(() if task == "bernoulli" else OF_BERNOULLI)}
        stored["settings"] = {x: y for x, y in (stored["settings"] | settings).items() if x not in dropped}
        stored |= {"grid": grid, "parts": {"learner": "ppo", "task": task}}
        plan = migration.plan(2, stored, list)
        monkeypatch.setattr(Folder, "is_new", lambda _: False)
        monkeypatch.setattr(Folder, "plan", lambda _: plan)
        return plan

    return plan


def learners(plan):
    return [Schema.of(plan).build(plan.values(group, 0), check=False) for group in range(len(plan.groups))]


@pytest.mark.parametrize(
    ("task", "settings", "grid", "full_names"),
    [
        ("bernoulli", {"optimiser": "lion", "weight_decay": 0.01}, {}, {}),
        ("bernoulli", {}, {"action_mask": ["", "action_mask"]}, {}),
        ("gymnax", GYMNAX | {"environment": "BernoulliBandit-misc"}, {}, {}),
        ("gymnax", GYMNAX | {"environment": "CartPole-v1"}, {}, {"action_mask": "learner.action_mask"}),
    ],
)
def test_a_command_that_spells_out_every_setting_still_matches(
    old, tmp_path, task, settings, grid, full_names
):
    plan = old(settings, grid, task)
    (file := tmp_path / "mine.toml").write_text(f'learner = "ppo"\ntask = "{task}"')
    typed = {full_names.get(key, key): value for key, value in plan.settings.items()}
    assert Job(Experiment.read(file).override(None, typed, grid), tmp_path)._plan()[0] == plan


def test_each_optimiser_of_a_grid_keeps_the_decay_that_it_added(old):
    plan = old({"weight_decay": 0.01}, {"optimiser": ["adam", "adamw", "lion", f"{__name__}:decaying"]})
    assert [x.weight_decay for x in learners(plan)] == pytest.approx([0.01, 0.0101, 0.011, 0.51])


def test_only_gymnaxs_bandits_do_not_bootstrap(old):
    plan = old(GYMNAX, {"environment": ["GaussianBandit-misc", "MetaMaze-misc"]}, "gymnax")
    assert [learner.task.bootstraps for learner in learners(plan)] == [False, True]


def test_ppo_goes_on_learning_from_raw_rewards_and_seeing_scaled_ones(old):
    (learner,) = learners(old({}, {}, "bandit"))
    reward, nothing = jnp.float32(7), jnp.zeros(0)
    assert learner.collector.task.scale(reward) == reward != learner.task.scale(reward)
    assert learner.collector.task.join(nothing, nothing, reward, False)[0] == learner.task.scale(reward)


@pytest.mark.parametrize(
    ("before", "now"),
    [
        (["learner.discount", "discount"], ["discount"]),
        (["task.discount", "learner.discount"], ["discount"]),
        (["core", "task.core"], ["learner.core", "task.core"]),
        (["core", "learner.core"], ["task.core", "learner.core"]),
    ],
)
def test_from_finds_a_key_of_the_old_grid_under_its_new_name(before, now):
    assert _same_key(before[0], dict.fromkeys(before), dict.fromkeys(reversed(now))) == now[0]


@pytest.mark.parametrize(
    ("then", "now"),
    [
        ("core.cell", "params.core.cell"),
        ("weights.encoder.module", "weights.params.encoder.module"),
        ("members.cursor.env", "members.carried.runner.env"),
        ("memory", "carried.runner.carry"),
        ("optimiser.mu.core.cell", "optimiser.mu.core.cell"),
    ],
)
def test_a_users_leaves_that_were_stored_under_digests_are_found(then, now):
    def under(path, leaves):
        return reduce(lambda inner, key: {key: inner}, reversed(path.split(".")), leaves)

    own = {"B": 1.0, "b": 2.0, "θ": 3.0}
    stored = flatten({"a": 0.0} | under(then, own))  # one more leaf, so that their places differ
    assert sum(name.startswith("state-") for name in stored) == len(own)
    found = pick({name: np.asarray(x)[None] for name, x in stored.items()}, under(now, own), 1)
    assert [x.item() for x in found.values()] == [*own.values()]


def test_a_shipped_experiment_that_was_restated_still_matches_unless_the_user_differs(old, tmp_path):
    stated = {"trials": 10, "total_steps": 2_000_000, "environments": 64, "minibatches": 2}
    plan = old(stated | {"evaluate_every": 625}, {})
    typed = "hidden_size", "unroll", "head_size", "evaluation_episodes", "keep_state"
    own, shipped = {key: plan.settings[key] for key in typed}, Experiment.read("rl2-bandit")
    laptop = shipped.at_scale("laptop").override(None, own)
    assert Job(laptop, tmp_path)._plan()[0] == plan
    for experiment, key in [
        (laptop.override(None, {"signal": "gaps"}), "signal"),
        (laptop.override(None, {"trials": 100}), "trials"),
        (shipped.override(None, own), "trials"),
    ]:
        with pytest.raises(UsageError, match=f"{key} is .* there"):
            Job(experiment, tmp_path)._plan()


@pytest.mark.parametrize("name", ["bandit-bounded", "people-bounded"])
def test_the_bounded_agents_resume_at_their_old_size_and_length(monkeypatch, tmp_path, name):
    with zipfile.ZipFile(FIXTURES / "first-release" / "folders.zip") as archive:
        stored = json.loads(archive.read("bandit-bounded/sweep.json"))
    grid = {"budget": [10, 30, 100, 300, 1000, 10000]}
    own = {"batch_size": 2, "evaluation_episodes": 50}
    stated = {"episodes": 128_000, "evaluate_every": 16_000, "hidden_size": 48}
    if name == "people-bounded":
        grid = {
            "rule": ["additive", "change-point"],
            "curriculum": [True, False],
            "budget": [30, 100, 300, 1000],
        }
        own |= {"functions": str(tmp_path)}
        stated |= {"evaluate_every": 128_000, "noise": 0.1}
        stored["parts"]["task"] = "bandit-pool"
    settings = {key: x for key, x in (stored["settings"] | own | stated).items() if key not in grid}
    stored |= {"settings": settings, "grid": grid, "traced": ["budget"]}
    plan = migration.plan(stored.pop("format"), stored, list)
    monkeypatch.setattr(Folder, "is_new", lambda _: False)
    monkeypatch.setattr(Folder, "plan", lambda _: plan)
    assert Job(Experiment.read(name).override(None, own), tmp_path)._plan()[0] == plan
