"""Does the meta-RL agent compose? Its regret on a pairing of slope and phase that training withheld."""

from collections.abc import Iterator, Mapping, Sequence

import pandas as pd

from jaxcomp.reports import stats
from jaxcomp.tasks.bandit import COMBINATIONS


def first_regret(runs: pd.DataFrame, combinations: Sequence[str]) -> stats.Estimate:
    columns = [f"regret_1_{name.replace('-', '_')}" for name in combinations]
    return stats.mean(runs[columns].mean(axis=1)).within(0)


def _row(cell: pd.DataFrame, withhold: str) -> dict[str, object]:
    held = withhold.split("+")
    return {
        "runs": len(cell),
        "on the rest": first_regret(cell, [name for name in COMBINATIONS if name not in held]).text(),
        "on the withheld": first_regret(cell, held).text(),
    }


def by_pairing(runs: pd.DataFrame, others: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    """A row for each rule and withheld pairing, with other agents' regret on that pairing."""
    rows = []
    for (rule, withhold), cell in runs.groupby(["rule", "withhold"]):
        row = {"rule": rule, "withheld": withhold, **_row(cell, withhold)}
        for name, other in others.items():
            alike = other[(other.rule == rule) & other.curriculum]
            row[f"{name} there"] = first_regret(alike, withhold.split("+")).text()
        rows.append(row)
    return pd.DataFrame(rows)


def by_recipe(runs: pd.DataFrame) -> pd.DataFrame:
    cells = runs.groupby(["rule", "withhold", "variety", "weight_decay"])
    return pd.DataFrame(
        {"rule": rule, "variety": variety, "weight_decay": decay, **_row(cell, withhold)}
        for (rule, withhold, variety, decay), cell in cells
    )


def pairing_findings(runs: pd.DataFrame) -> Iterator[str]:
    for rule, rows in by_pairing(runs, {}).groupby("rule"):
        regrets = "; ".join(
            f"{row['on the withheld']} on {row['withheld']}, against {row['on the rest']} on the rest"
            for row in rows.to_dict("records")
        )
        yield (
            f"Under the {rule} rule, the meta-RL agent's first-trial regret on a pairing that training "
            f"withheld is {regrets} ({rows['runs'].min()} runs each)."
        )


def recipe_findings(runs: pd.DataFrame) -> Iterator[str]:
    """At one weight decay, the middle one, so that no cell is picked for its result."""
    decay = runs["weight_decay"].quantile(0.5, interpolation="lower")
    for rule, rows in by_recipe(runs[runs["weight_decay"] == decay]).groupby("rule"):
        regrets = " and ".join(
            f"{row['on the withheld']} with {row['variety']:.0%}" for row in rows.to_dict("records")
        )
        yield (
            f"Under the {rule} rule and a weight decay of {decay:g}, regret on the withheld pairing is "
            f"{regrets} of the training functions shuffled ({rows['runs'].min()} runs each)."
        )
