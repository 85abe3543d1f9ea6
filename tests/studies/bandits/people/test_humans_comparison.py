"""The comparison of models with people is precise on any device, and flatters none of them."""

import re
from types import SimpleNamespace

import jax
import numpy as np
import pandas as pd
import pytest
from flax import nnx

from jaxcomp.reports import stats
from jaxcomp.studies.bandits.gp.learner import GP
from jaxcomp.studies.bandits.people import agents, comparison, curves, likelihood
from jaxcomp.studies.bandits.people.agents import REGRETS, Histories
from jaxcomp.studies.bandits.people.reading import read_study
from jaxcomp.studies.bandits.people.regret import with_regret
from jaxcomp.studies.bandits.pool.task import BanditPool
from jaxcomp.tasks.bandit import Bandit

HISTORIES = Histories(np.zeros(2, int), np.zeros((2, 5), int), np.zeros((2, 5), np.float32))


def products(function, *arguments):
    """The precision of each matrix product in the lowered program."""
    lines = re.findall(r"dot_general.*", jax.jit(function).lower(*arguments).as_text())
    return {"float32" if "[HIGHEST, HIGHEST]" in line else "default" for line in lines}


@pytest.mark.parametrize("agent", ["compositional", "exact"])
def test_a_gp_agent_multiplies_in_float32(agent):
    gp = GP(task=Bandit(rule="change-point", curriculum=False), agent=agent, policy="thompson")
    assert products(agents._gp_policy, gp, HISTORIES) == {"float32"}


def test_a_networks_likelihood_multiplies_in_float32():
    class Network(nnx.Linear):
        def __call__(self, observations):
            return super().__call__(observations), None

    network, observations = Network(3, 6, rngs=nnx.Rngs(0)), np.zeros((2, 5, 3), np.float32)
    assert products(lambda x: network(x), observations) == {"default"}
    networks = jax.tree.map(lambda weights: weights[None], network)
    assert products(agents._network_policy, networks, observations) == {"float32"}
    policies, played = np.ones((1, 1, 2, 5, 6)), np.ones((1, 2), bool)
    assert products(likelihood.fit, policies, HISTORIES.choices[None], played) <= {"float32"}


def test_intervals_are_students_and_cut_only_where_regret_must_end():
    frame = pd.DataFrame({"group": [0, 0, 0, 1], "regret": [1.0, 2, 3, 1]})
    rows = curves.summarise(frame, ["group"])
    assert list(rows.loc[0, ["low", "high"]]) == [0, pytest.approx(stats.mean([1, 2, 3]).high)]
    assert rows.loc[1, ["low", "high"]].isna().all()


def test_among_equal_models_the_leader_is_not_flattered():
    study, person, model = np.indices((1000, 10, 8)).reshape(3, -1)
    scores = np.random.default_rng(0).normal(size=len(study))
    fits = pd.DataFrame({"rule": study, "person": 10 * study + person, "model": model})
    table = comparison.ranking(fits.assign(curriculum=True, log_likelihood=scores, lapse=0, stickiness=0))
    leaders, others = table[table.behind == 0], table[table.behind > 0]
    assert (leaders.low < 0).mean() > 0.95  # plain intervals give 0.8
    assert (others.behind_low < 0).mean() > 0.95


def test_a_variant_that_was_picked_for_its_distance_has_no_interval():
    table = pd.DataFrame({"model": ["one", "many", "many"], "variant": ["", "a", "b"], "distance": [3, 2, 1]})
    picked = comparison.closest(table.assign(rule="additive", curriculum=True, low=0.0, high=1.0))
    assert list(picked.variant) == ["", "b"] and list(picked.high.isna()) == [False, True]


def test_each_budget_is_paired_with_the_model_that_leads_those_without_one():
    cell = {"rule": "additive", "curriculum": True, "person": [0, 1, 2]}
    scores = {"steady": [-1.0, -2, -3], "lucky": [0.0, -4, -4], "bounded": [0.0, 0, 0]}
    fits = pd.concat(pd.DataFrame(cell | {"model": k, "log_likelihood": v}) for k, v in scores.items())
    budgets = {10: [-1.5, -2.5, -3.5], 100: [0.0, 0, 0]}
    held = pd.concat(pd.DataFrame(cell | {"budget": k, "log_likelihood": v}) for k, v in budgets.items())
    made = comparison.Comparison(
        None, fits.reset_index(), held.assign(model="bounded").reset_index(), None, []
    )
    table = comparison.fit_by_budget(made)
    assert list(table.rival) == ["steady"] * 2 and list(table.gain) == [-0.5, 2]
    assert list(table.high) == pytest.approx([-0.5, stats.mean([1, 2, 3]).high])


@pytest.fixture
def sweep(monkeypatch, tmp_path):
    """Two budgets of two seeds on the pool, of which one run diverged. The others always take arm 0."""
    task = BanditPool(curriculum=False)
    settings = {key: getattr(task, key) for key in ("rule", "curriculum", "arms", "trials")}
    settings |= {key: getattr(task, key) for key in agents.REWARD_SETTINGS}
    plan = SimpleNamespace(parts={"task": "bandit-pool"}, settings=settings, keys=["budget"], sampled={})
    runs = pd.DataFrame({"seed": [0, 1, 0, 1], "budget": [10, 10, 100, 100], "status": ["ok"] * 4})
    runs[REGRETS] = 1.0
    runs.loc[2, ["status", *REGRETS]] = ["diverged", *[np.nan] * 5]
    monkeypatch.setattr(agents, "Folder", lambda folder: SimpleNamespace(plan=lambda: plan))
    monkeypatch.setattr(agents, "load", lambda folder: runs)
    monkeypatch.setattr(agents, "restore", lambda *_, **__: None)
    monkeypatch.setattr(agents, "_policy", lambda *_: np.eye(6)[0])
    return agents.TrainedAgent(tmp_path / "bounded")


def test_a_diverged_run_guesses_and_leaves_its_variant_without_a_regret(
    tmp_path, monkeypatch, sweep, participants, pool_zip
):
    whole, half = (variant.policy(HISTORIES)[0, 0, 0] for variant in sweep.variants("additive", False))
    assert (whole, half) == (1, pytest.approx((1 + 1 / 6) / 2))
    monkeypatch.setattr(agents, "BUILT_IN", {})
    participants(curriculum=False, tasks=2).to_csv(tmp_path / "in.csv", index=False)
    study = with_regret(read_study([tmp_path / "in.csv"], []), pool_zip, keep_all=True)
    result = comparison.compare(study, pool_zip, [sweep])
    assert set(comparison.model_curves(result).variant) == {"budget=10"} and len(result.fits) == 2
    assert list(comparison.budgets(result).budget) == [10] and "bounded: 1 runs diverged" in result.notes[0]


def test_an_agents_regret_is_compared_only_on_the_same_rewards(sweep):
    assert sweep.played(BanditPool())
    assert not sweep.played(BanditPool(noise=1.0)) and not sweep.played(Bandit(noise=0.1))
