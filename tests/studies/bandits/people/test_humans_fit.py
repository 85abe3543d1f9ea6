import re
import shutil

import jax
import numpy as np
import pandas as pd
import pytest

import jaxcomp
from jaxcomp.agents.a2c import A2C
from jaxcomp.errors import UsageError
from jaxcomp.reports.sections import Plot
from jaxcomp.studies.bandits.people import agents, comparison, likelihood, section
from jaxcomp.studies.bandits.people.agents import Histories, Variant
from jaxcomp.studies.bandits.pool.task import BanditPool, tasks
from jaxcomp.sweeps.store import digests


def chances(policy, previous, lapse, stickiness):
    """The choice rule, written out. `previous` is -1 on a sub-task's first trial."""
    weights = ((1 - lapse) * policy + lapse / 6) * np.exp(stickiness * (np.arange(6) == previous))
    return weights / weights.sum(-1, keepdims=True)


def test_the_batched_fit_equals_a_loop_and_ignores_padding():
    rng = np.random.default_rng(0)
    policies, choices = rng.dirichlet([0.3] * 6, (2, 8, 5)), np.zeros((8, 5), int)
    for task, trial in np.ndindex(8, 5):
        choices[task, trial] = rng.choice(6, p=0.6 * policies[1, task, trial] + 0.4 / 6)
    lapse, stickiness = likelihood.LAPSES[:, None, None], likelihood.STICKINESS[:, None]
    scores = np.zeros((7, 2, len(lapse), len(stickiness)))
    for task, variant, trial in np.ndindex(7, 2, 5):
        p = chances(
            policies[variant, task, trial], choices[task, trial - 1] if trial else -1, lapse, stickiness
        )
        scores[task, variant] += np.log(p[..., choices[task, trial]])
    folds = [np.arange(7) % 5 == fold for fold in range(5)]
    heldout, *by_variant = (
        sum(part[fold].sum(0).flat[part[~fold].sum(0).argmax()] for fold in folds)
        for part in (scores, scores[:, 0], scores[:, 1])
    )
    best = np.unravel_index(scores.sum(0).argmax(), scores.shape[1:])

    fit = likelihood.fit(policies[None], choices[None], np.arange(8)[None] < 7)
    expected = heldout, *by_variant, best[0], likelihood.LAPSES[best[1]], likelihood.STICKINESS[best[2]]
    np.testing.assert_allclose(np.concatenate(fit, axis=None), expected, rtol=1e-4)
    assert heldout < scores.sum(0).max() - 0.1


@pytest.mark.slow
def test_fitting_recovers_each_generating_model_and_its_parameters(pool_zip):
    built_in = agents.built_in(BanditPool(functions=str(pool_zip)))
    names = ["gp", "rbf", "mean-tracker"]
    parameters = [(0.25, 1.0), (0.5, -1.0)]
    truth = [(name, *pair) for name in names for pair in parameters] + [("random", 1.0, 1.5)]
    each, rng = 400, np.random.default_rng(0)
    person = np.repeat(np.arange(len(truth)), each)
    source, lapse, stickiness = (np.array(column)[person, None] for column in zip(*truth, strict=True))
    means = rng.choice(tasks(pool_zip, "additive")[0], len(person))

    # The first two sub-tasks are explored at random, as the agents nearly do. The last is played in turn.
    choices, noise = (
        rng.integers(6, size=(len(person), 15), dtype=np.int32),
        rng.normal(0, 0.1, (len(person), 15)),
    )

    def histories():
        rewards = means[np.arange(len(person))[:, None], np.arange(15) // 5, choices] + noise
        return Histories(np.zeros(len(person), np.int32), choices, rewards.astype(np.float32))

    models = {name: built_in[name] for name in [*names, "random"]}
    for trial in range(10, 15):
        policy = sum(
            (source == name) * np.asarray(v.policy(histories()))[:, trial] for name, (v,) in models.items()
        )
        p = chances(policy, choices[:, trial - 1, None] if trial > 10 else -1, lapse, stickiness)
        choices[:, trial] = (np.log(p) + rng.gumbel(size=p.shape)).argmax(1)

    columns = {"person": person.repeat(15), "trial": np.tile(np.arange(15), len(person))}
    columns |= {"choice": choices.ravel(), "reward": histories().rewards.ravel()}
    trials = pd.DataFrame(columns).assign(rule="additive", curriculum=True, family="posodd")
    either = [Variant({"kind": name}, *built_in[name][0][1:]) for name in names]
    fits, _ = comparison.fit_people(trials, models | {"either": either})
    fits = fits.assign(rule="additive", curriculum=True)

    single = fits[fits.model != "either"]
    for index, (name, lapse, stickiness) in enumerate(truth):
        own = single[single.person == index].set_index("model")
        if name == "random":  # every model holds this one as its lapse of 1, so none should beat it
            assert own.log_likelihood.max() - own.log_likelihood[name] < 0.005
        else:
            assert own.log_likelihood.idxmax() == name
            assert fits.query("model == 'either' and person == @index").variant.item() == f"kind={name}"
        assert own.lapse[name] == pytest.approx(lapse, abs=0.08)
        assert own.stickiness[name] == pytest.approx(stickiness, abs=0.3)
    table = comparison.ranking(single[single.person < 4]).set_index("model")
    assert table.best_for.to_dict() == {"gp": 2, "rbf": 2, "mean-tracker": 0, "random": 0}
    np.testing.assert_allclose(table.behind, table.log_likelihood.max() - table.log_likelihood, atol=1e-6)


@pytest.fixture(scope="module")
def trained(tmp_path_factory, pool_zip):
    out = tmp_path_factory.mktemp("sweeps")
    settings = {"functions": str(pool_zip), "rule": "additive", "curriculum": False}
    settings |= {"episodes": 0, "hidden_size": 4, "evaluation_episodes": 50, "batch_size": 1}
    with pytest.MonkeyPatch.context() as patch:  # untrained networks serve, and spare a long compilation
        patch.setattr(A2C, "train", lambda self, state, steps: state)
        jaxcomp.sweep("people-meta-rl", out / "people-meta-rl", seeds=2, settings=settings)
        jaxcomp.sweep(
            "people-bounded", out / "people-bounded", seeds=1, settings=settings, grid={"budget": [10, 100]}
        )
    return out


@pytest.mark.slow
def test_a_networks_policy_is_the_mean_of_its_seeds_stepped_through_the_environment(trained, pool_zip):
    task = BanditPool(functions=str(pool_zip), curriculum=False)
    choices, rewards, expected = np.array([3, 0, 0, 5, 1]), np.zeros(5, np.float32), np.zeros((5, 6))
    for seed in (0, 1):
        model = jaxcomp.restore(trained / "people-meta-rl", seed)
        memory, (observation, state) = model.blank(), task.reset(jax.random.key(0), training=False)
        for trial, choice in enumerate(choices):
            memory, outputs = model.step(memory, observation)
            expected[trial] += jax.nn.softmax(outputs.policy.logits) / 2
            observation, state, rewards[trial], *_ = task.step(0.5, state, choice)
    (variant,) = agents.TrainedAgent(trained / "people-meta-rl").variants("additive", False)
    actual = variant.policy(Histories(np.zeros(1, int), choices[None], rewards[None]))
    np.testing.assert_allclose(actual[0], expected, atol=1e-5)


@pytest.mark.slow
def test_agents_are_restored_after_their_functions_have_moved(trained, pool_zip, tmp_path):
    folder = shutil.copytree(trained / "people-meta-rl", tmp_path / "elsewhere")
    manifest = folder / "sweep.json"
    moved = manifest.read_text().replace(str(pool_zip), "gone.zip")
    manifest.write_bytes(
        digests.seal(re.sub("jaxcomp-sha256:[0-9a-f]+", digests.PLACEHOLDER, moved).encode())
    )
    with pytest.raises(UsageError, match="gone"):
        jaxcomp.restore(folder, 0)
    (variant,) = agents.TrainedAgent(folder, pool_zip).variants("additive", False)
    assert variant.policy(Histories(np.zeros(1, int), np.zeros((1, 5), int), np.zeros((1, 5)))).shape == (
        1,
        5,
        6,
    )


@pytest.fixture
def few_agents(monkeypatch):
    monkeypatch.setattr(agents, "BUILT_IN", {"random": agents.BUILT_IN["random"]})


@pytest.mark.slow
def test_fit_reads_sweeps_and_writes_its_tables(
    tmp_path, humans, participants, pool_zip, trained, few_agents
):
    frame = participants(curriculum=False, people=3, skill=lambda trial: 0.9)
    frame[(frame.participant < 2) | (frame.task == 0)].to_csv(tmp_path / "in.csv", index=False)
    folders = [word for name in section.EXPERIMENTS for word in ("--agents", trained / name)]
    result = humans(
        "fit", "--additive", tmp_path / "in.csv", "--functions", pool_zip, *folders, "--out", tmp_path
    )
    assert "no task to hold out: 1" in result.stderr
    fits = pd.read_csv(tmp_path / "fits.csv")
    assert fits.model.value_counts().to_dict() == {"random": 2, "meta-rl": 2, "bounded": 2}
    assert set(fits.variant.dropna()) <= {"budget=10", "budget=100"}
    regret = pd.read_csv(tmp_path / "model-regret.csv").query("model == 'meta-rl'")
    own = jaxcomp.load(trained / "people-meta-rl")[agents.REGRETS].mean().to_numpy()
    np.testing.assert_allclose(regret.regret, own, atol=1e-5)
    np.testing.assert_allclose(regret.distance, np.sqrt(np.mean((own - regret.people) ** 2)), atol=1e-5)
    assert {path.stem for path in tmp_path.glob("*.png")} == {
        "people-likelihood",
        "people-and-models",
        "people-budget",
        "people-budget-fit",
    }
    with pytest.raises(UsageError, match="Two agents are named 'meta-rl'"):
        humans("fit", *folders, *folders, "--out", tmp_path)


@pytest.mark.slow
def test_the_section_with_and_without_data(tmp_path, participants, pool_zip, trained, few_agents):
    assert "--human-data" in section.section(trained, None).items[0]
    (tmp_path / pool_zip.name).write_bytes(pool_zip.read_bytes())
    with pytest.raises(UsageError, match=r"lacks exp1\.csv, exp2"):
        section.check(tmp_path)
    skills = {True: lambda trial: 0.9, False: lambda trial: trial / 4}
    for index, (rule, curriculum) in enumerate((r, c) for r in ("additive", "change-point") for c in skills):
        frame = participants(rule, curriculum, people=3, skill=skills[curriculum], seed=index)
        frame.to_csv(tmp_path / f"exp{index + 1}.csv", index=False)
    made = section.section(trained, tmp_path)
    assert [claim.verdict for claim in made.claims] == ["agrees"] * 3
    assert "people-budget" in [getattr(item, "name", None) for item in made.items]
    assert any("only in the conditions" in item for item in made.items if isinstance(item, str))
    for plot in [item for item in made.items if isinstance(item, Plot)][1:]:
        assert [ax.get_title() for ax in plot.figure.axes] == ["Additive, no curriculum"]
