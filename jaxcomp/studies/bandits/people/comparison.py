"""`jaxcomp humans fit`: which agent predicts each person's choices, and whose regret is like theirs."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxcomp.errors import UsageError
from jaxcomp.reports.figures.layout import plain_text
from jaxcomp.reports.page import write_figure, write_table
from jaxcomp.reports.sections import Plot
from jaxcomp.studies.bandits.people import agents, curves, likelihood
from jaxcomp.studies.bandits.people.agents import Histories, TrainedAgent, Variant
from jaxcomp.studies.bandits.people.analysis import DECIMALS
from jaxcomp.studies.bandits.people.curves import CELL, CONDITIONS
from jaxcomp.studies.bandits.people.reading import TRIALS, Study
from jaxcomp.studies.bandits.people.regret import final_trials
from jaxcomp.studies.bandits.pool.task import BanditPool, cue
from jaxcomp.support.outputs import Outputs
from jaxcomp.support.progress import say
from jaxcomp.sweeps.run import devices
from jaxcomp.tasks.bandit import Bandit

FEWEST_TASKS = 2


class Comparison(NamedTuple):
    study: Study
    fits: pd.DataFrame
    """A row for each person and model."""
    budget_fits: pd.DataFrame
    """A row for each person, bounded model and budget."""
    regret: pd.DataFrame
    """A row for each model, variant, run and trial."""
    notes: list[str]


def fit_people(trials: pd.DataFrame, models: dict[str, list[Variant]]) -> tuple[pd.DataFrame, pd.DataFrame]:
    """`fits` and `budget_fits` for one rule and condition. Only the final sub-tasks are scored."""
    tasks = trials[trials.trial == 0]
    histories = Histories(
        np.array(list(map(cue, tasks.rule, tasks.family)), np.int32),
        trials.choice.to_numpy(np.int32).reshape(len(tasks), -1),
        trials.reward.to_numpy(np.float32).reshape(len(tasks), -1),
    )
    # Each person's rows of `histories`, padded with -1 to the most tasks that anyone played.
    people, row = np.unique(tasks.person, return_inverse=True)
    column = tasks.groupby("person").cumcount().to_numpy()
    rows = np.full((len(people), column.max() + 1), -1)
    rows[row, column] = np.arange(len(tasks))
    played, choices = rows >= 0, histories.choices[rows, -TRIALS:]

    fits, budget_fits, counts = [], [], TRIALS * played.sum(1)
    for name, variants in models.items():
        policies = np.stack([variant.policy(histories)[:, -TRIALS:] for variant in variants])
        fit = likelihood.fit(policies[:, rows].swapaxes(0, 1), choices, played)
        columns = {
            "log_likelihood": np.asarray(fit.heldout) / counts,
            "lapse": np.float64(fit.lapse),
            "stickiness": np.float64(fit.stickiness),
            "variant": [variants[index].label for index in fit.variant.tolist()],
        }
        fits.append(pd.DataFrame({"person": people, "model": name, **columns}))
        for variant, heldout in zip(variants, np.asarray(fit.heldout_by_variant).T, strict=True):
            budget_fits.append(
                fits[-1][["person", "model"]].assign(budget=variant.budget, log_likelihood=heldout / counts)
            )
    return pd.concat(fits, ignore_index=True), pd.concat(budget_fits).dropna(subset="budget")


def _regret(name: str, variant: Variant) -> pd.DataFrame:
    wide = pd.DataFrame(np.asarray(variant.regret(), float), columns=range(1, TRIALS + 1))
    long = wide.rename_axis("run").reset_index().melt("run", var_name="trial", value_name="regret")
    return long.astype({"trial": int}).assign(model=name, variant=variant.label, budget=variant.budget)


def _without_diverged(regret: pd.DataFrame) -> pd.DataFrame:
    """Drop each variant that has a diverged run, since its other runs alone would flatter it."""
    return regret.groupby([*CELL, "model", "variant"]).filter(lambda runs: np.isfinite(runs.regret).all())


def compare(study: Study, functions: Path | None, sweeps: Sequence[TrainedAgent]) -> Comparison:
    """The built-in agents play the pool at `functions`, or without one the paper's equations."""
    devices.configure()  # for its compilation cache
    people = study.people[study.people.included & (study.people.tasks >= FEWEST_TASKS)]
    if people.empty:
        raise UsageError(
            f"Nobody is above chance with {FEWEST_TASKS} complete tasks. Add files, or try --keep-all."
        )
    notes = [
        f"{sweep.name}: {count} runs diverged. They choose at random, and their variants show no regret."
        for sweep in sweeps
        if (count := (sweep.runs.status != "ok").sum())
    ]
    if unfitted := study.people.included.sum() - len(people):
        notes.append(f"Not fitted, having no task to hold out: {unfitted}.")
    task = BanditPool(functions=str(functions)) if functions else Bandit()
    on_other_task = [sweep.name for sweep in sweeps if not sweep.played(task)]
    notes += [f"{name} played other functions, so its regret is not shown." for name in on_other_task]

    fits, regrets = [], []
    for (rule, curriculum), trials in study.trials[study.trials.person.isin(people.index)].groupby(CELL):
        where = f"{rule}, {CONDITIONS[curriculum]}"
        say(f"Fitting {trials.person.nunique()} participants: {where}")
        models = agents.built_in(task.replace(rule=rule, curriculum=bool(curriculum)))
        for sweep in sweeps:
            if variants := sweep.variants(rule, bool(curriculum)):
                models[sweep.name] = variants
            else:
                notes.append(f"{sweep.name} has no finished run for {where}.")
        fits.append(fit_people(trials, models))
        regrets += [
            _regret(name, variant).assign(rule=rule, curriculum=curriculum)
            for name, variants in models.items()
            if name not in on_other_task
            for variant in variants
        ]
    who = people[["file", "participant", *CELL]]
    by_model, by_budget = (
        who.join(pd.concat(cells).set_index("person"), how="inner").rename_axis("person").reset_index()
        for cells in zip(*fits, strict=True)
    )
    return Comparison(study, by_model, by_budget, pd.concat(regrets, ignore_index=True), notes)


def ranking(fits: pd.DataFrame) -> pd.DataFrame:
    """Models by held-out log-likelihood a choice. `behind` is the paired gap to the first of them.

    The same people pick the first, so the intervals hold for all models at once (Bonferroni).
    """
    by = [*CELL, "model"]
    means = fits.groupby(by).log_likelihood.transform("mean")
    leading_rows = means.groupby(fits.person).idxmax()
    leader = fits.loc[leading_rows].set_index("person").log_likelihood
    fits = fits.assign(behind=fits.person.map(leader) - fits.log_likelihood)
    # Those who tie for a person, as all do who are fitted as pure lapse, share them.
    best = fits.log_likelihood >= fits.groupby("person").log_likelihood.transform("max") - 1e-6
    cells = fits.assign(best=best / best.groupby(fits.person).transform("sum")).groupby(by)
    level = 1 - 0.05 / fits.model.nunique()
    gap = curves.summarise(fits, by, "behind", level)
    table = curves.summarise(fits, by, "log_likelihood", level).assign(
        behind=gap.behind,
        behind_low=gap.low,
        behind_high=gap.high,
        best_for=cells.best.sum().to_numpy(),
        lapse=cells.lapse.median().to_numpy(),
        stickiness=cells.stickiness.median().to_numpy(),
    )
    return table.sort_values([*CELL, "behind"], ignore_index=True)


def model_curves(comparison: Comparison) -> pd.DataFrame:
    """Regret by trial. `distance` is the root mean square of a curve's gaps to people's five means."""
    by = [*CELL, "model", "variant"]
    table = curves.summarise(_without_diverged(comparison.regret), [*by, "trial"])
    people = curves.people_curves(comparison.study).query("tasks == 'all'")
    table = table.merge(people[[*CELL, "trial"]].assign(people=people.regret))
    squares = table.assign(square=(table.regret - table.people) ** 2).groupby(by).square
    return table.assign(distance=squares.transform("mean") ** 0.5)


def closest(table: pd.DataFrame) -> pd.DataFrame:
    """Of `model_curves`, each model's variant that is nearest to people. A picked one has no interval."""
    models = table.groupby([*CELL, "model"])
    is_only = models.variant.transform("nunique") == 1
    table = table.assign(low=table.low.where(is_only), high=table.high.where(is_only))
    return table[table.distance == models.distance.transform("min")]


def budgets(comparison: Comparison) -> pd.DataFrame:
    """Mean regret over the five trials, for agents whose one variant is their budget."""
    by = [*CELL, "model", "budget"]
    runs = _without_diverged(comparison.regret).groupby([*by, "run"], as_index=False).regret.mean()
    return curves.summarise(runs, by)


def fit_by_budget(comparison: Comparison) -> pd.DataFrame:
    """Held-out log-likelihood a choice with everyone held to one budget, and its paired `gain` over `rival`.

    The rival is the leader among the models that have no budget.
    """
    fits, bounded = comparison.fits, comparison.budget_fits
    rivals = fits[~fits.model.isin(bounded.model)]
    means = rivals.groupby([*CELL, "model"]).log_likelihood.transform("mean")
    rival = rivals.loc[means.groupby(rivals.person).idxmax()].set_index("person")
    paired = bounded.assign(
        rival=bounded.person.map(rival.model),
        gain=bounded.log_likelihood - bounded.person.map(rival.log_likelihood),
    )
    by = [*CELL, "model", "rival", "budget"]
    return curves.summarise(paired, by, "gain").assign(
        log_likelihood=paired.groupby(by).log_likelihood.mean().to_numpy()
    )


def plots(comparison: Comparison) -> list[Plot]:
    names = list(comparison.fits.model.unique())
    people = curves.people_curves(comparison.study).query("tasks == 'all'")
    each = final_trials(comparison.study).groupby([*CELL, "person"], as_index=False).regret.mean()
    with plain_text():  # a model's name is a folder's
        figures = [
            curves.likelihood_figure(ranking(comparison.fits)),
            curves.models_figure(people, closest(model_curves(comparison)), names),
        ]
        if len(bounded := budgets(comparison)):
            figures.append(curves.budget_figure(curves.summarise(each, CELL), bounded, names))
        if len(comparison.budget_fits):
            figures.append(curves.budget_fit_figure(fit_by_budget(comparison), names))
    return figures


def save(comparison: Comparison, outputs: Outputs) -> Path:
    """Return the path of the ranking."""
    write_table(outputs, "fits", comparison.fits.drop(columns="person").round(DECIMALS))
    write_table(outputs, "model-regret", model_curves(comparison).round(DECIMALS))
    for plot in plots(comparison):
        write_figure(outputs, plot.name, plot.figure, plot.data)
    return write_table(outputs, "comparison", ranking(comparison.fits).round(DECIMALS))
