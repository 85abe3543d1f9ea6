"""`jaxcomp humans analyse`: the paper's analysis of people, from their files to tables and a figure."""

from pathlib import Path
from typing import NamedTuple

import pandas as pd

from jaxcomp.analysis.sections import Plot
from jaxcomp.humans import curves, regressions, tables
from jaxcomp.humans.reading import TASKS, Study
from jaxcomp.humans.regret import final_trials

LISTED = 20


class Analysis(NamedTuple):
    study: Study
    curves: pd.DataFrame
    coefficients: pd.DataFrame


def analyse(study: Study) -> Analysis:
    """Curves and regressions for a study that has its regrets."""
    final = final_trials(study)
    return Analysis(study, curves.people_curves(final), regressions.coefficients(final))


def _listed(people: pd.DataFrame, detail: str = "") -> str:
    names = [f"{p.participant!r} in {Path(p.file).name}{detail.format(p=p)}" for p in people.itertuples()]
    rest = f"; and {len(names) - LISTED} more" if len(names) > LISTED else ""
    return f": {'; '.join(names[:LISTED])}{rest}." if names else "."


def account(study: Study) -> list[str]:
    """What became of every participant, in sentences."""
    people = study.people
    weak, unfinished = people[(people.tasks > 0) & ~people.above_chance], people[~people.finished]
    fate = "Kept although" if weak.included.any() else "Excluded as"
    lines = [
        f"Participants: {len(people)} read, {people.included.sum()} analysed.",
        f"Tasks that match poorly: {people.poor_tasks.sum():,} of {people.tasks.sum():,}. They are kept.",
        f"{fate} not above chance: {len(weak)}{_listed(weak)}",
    ]
    if len(unfinished):
        detail = f" ({{p.tasks}} of {TASKS} tasks, {{p.stray_trials}} trials left over)"
        lines.append(
            f"Unfinished, so only complete tasks count: {len(unfinished)}{_listed(unfinished, detail)}"
        )
    return lines


def caveats(coefficients: pd.DataFrame) -> list[str]:
    return [f"Do not rely on {row.term}: {row.caveat}." for row in coefficients.itertuples() if row.caveat]


def save_plot(plot: Plot, out: Path) -> None:
    for suffix in ("png", "pdf"):
        plot.figure.savefig(out / f"{plot.name}.{suffix}", dpi=150)


def save(analysis: Analysis, out: Path) -> None:
    people, trials = analysis.study
    final = trials[trials.final].assign(included=trials.person.map(people.included))
    columns = ["file", "participant", "rule", "curriculum", "included", "task", "trial", "choice", "reward"]
    tables.write(final[[*columns, "regret", "chance", "poor"]], out / "trials.csv")
    tables.write(people, out / "participants.csv")
    tables.write(analysis.curves, out / "regret.csv")
    tables.write(analysis.coefficients[["term", "estimate", "standard_error"]], out / "coefficients.csv")
    save_plot(curves.figure_3(analysis.curves), out)
