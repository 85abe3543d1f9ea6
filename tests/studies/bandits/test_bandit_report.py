import numpy as np
import pandas as pd

from jaxcomp.reports.sections import Plot, Table
from jaxcomp.studies.bandits import section as bandits
from jaxcomp.tasks.bandit import COMBINATIONS


def runs(regrets, seeds=5, **settings):
    columns = [*bandits.TRIALS, *(f"regret_1_{name.replace('-', '_')}" for name in COMBINATIONS)]
    values = np.resize(regrets, 9) + 0.001 * np.arange(seeds)[:, None]
    return pd.DataFrame(values, columns=columns).assign(**{"rule": "additive", "curriculum": True} | settings)


def section(monkeypatch, tmp_path, sweeps):
    monkeypatch.setattr(bandits, "read_with_settings", lambda folder: sweeps.get(folder.name))
    return bandits.section(tmp_path)


def test_with_no_sweeps_there_are_only_the_example_tasks(tmp_path):
    found = bandits.section(tmp_path)
    assert [item.name for item in found.items] == ["bandit-tasks"]
    assert not found.claims


def test_verdicts_follow_the_runs(monkeypatch, tmp_path):
    stalled = runs([2.9, 1.6, 1.3, 1.3, 1.3], curriculum=False)
    sweeps = {
        "bandit-gp": pd.concat([runs(0.04), stalled]),
        "bandit-meta-rl": runs(0.04, seeds=2, episodes=200, batch_size=1),
    }
    found = section(monkeypatch, tmp_path, sweeps)
    assert {claim.text: (claim.verdict, claim.shortened) for claim in found.claims} == {
        "GP, additive, no curriculum: regret on the first trial": ("agrees", False),
        "GP, additive, no curriculum: regret on the fifth trial": ("differs", False),
        "GP, additive, with curriculum: regret on the first trial": ("agrees", False),
        "GP, additive, with curriculum: regret's fall from trial 1 to 5": ("agrees", False),
        "Meta-RL, additive, with curriculum: regret on the first trial": ("too few runs to tell", True),
        "Meta-RL, additive, with curriculum: regret's fall from trial 1 to 5": ("too few runs to tell", True),
    }
    figure = [item for item in found.items if isinstance(item, Plot)][1].figure
    drawn = [bars.lines[0].get_ydata().tolist() for bars in figure.axes[0].containers]
    assert stalled[bandits.TRIALS].mean().tolist() in drawn


def test_tables_pick_the_right_runs_and_columns(monkeypatch, tmp_path):
    gp = {"curriculum": False, "prior_mean": "sum", "hyperparameters": "fixed"}
    sweeps = {
        "bandit-catch-up": pd.concat([runs(1.3, policy="greedy", **gp), runs(0.2, policy="ucb", **gp)]),
        "bandit-pairings": runs([1, 1, 1, 1, 1, 1, 2, 7, 3], withhold="rising-even"),
        "bandit-pairings-best": runs([1, 1, 1, 1, 1, 6, 1, 1, 1], withhold="falling-even"),
        "bandit-references": runs([3, 3, 3, 3, 3, 4, 4, 5, 4], agent="random"),
        "bandit-bounded": runs(2, budget=100, episodes=64_000, description_length=95.0),
    }
    items = section(monkeypatch, tmp_path, sweeps).items
    _, catch_up, withheld, best, bounded = (item.frame for item in items if isinstance(item, Table))
    assert catch_up["catches up"].tolist() == ["no", "yes"]
    row = withheld.loc[0, ["on the rest", "on the withheld", "random there"]]
    assert [round(float(text.split()[0])) for text in row] == [2, 7, 5]
    assert best["on the withheld"].item().startswith("6.00")
    assert bounded["nats used"].tolist() == [95]
    assert "64,000 episodes" in items[-1].caption


def test_the_findings_tell_the_withheld_pairing_from_the_rest(monkeypatch, tmp_path):
    def cell(withheld, **settings):
        return runs([1, 1, 1, 1, 1, 1, withheld, 2, 3], seeds=1, withhold="falling-odd", **settings)

    recipes = [cell(8 - 10 * x + y, variety=x, weight_decay=y) for x in (0, 0.5) for y in (0, 1, 2)]
    sweeps = {"bandit-pairings": cell(7), "bandit-pairings-gp": cell(4), "bandit-recipes": pd.concat(recipes)}
    found = section(monkeypatch, tmp_path, sweeps)
    assert "is 7 on falling-odd, against 2 on the rest" in found.findings[0]
    assert "weight decay of 1," in found.findings[1] and "is 9 with 0% and 4 with 50%" in found.findings[1]
    assert found.items[1].frame["GP there"].tolist() == ["4"]
    assert found.items[2].frame["on the withheld"].tolist() == ["8", "9", "10", "3", "4", "5"]


def test_an_agent_with_a_diverged_run_has_no_line():
    cell = runs(0.04)
    cell.loc[0, bandits.TRIALS] = np.nan
    (bars,) = bandits.regret_curves({"GP": cell}).figure.axes[0].containers
    assert np.isnan(bars.lines[0].get_ydata().astype(float)).all()
