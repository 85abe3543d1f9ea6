"""Each trial's regret, and the paper's exclusion of those who did no better than chance."""

from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import softmax

from jaxcomp.errors import UsageError
from jaxcomp.studies.bandits.people.reading import MEANS, TRIALS, Study
from jaxcomp.studies.bandits.pool.files import ARMS, NOISE, SOURCE, Pool, read_pool

# In noise SDs. A reward further than this from a function is a recording error: it costs no more.
OUTLIER = 5


def match(candidates: np.ndarray, choices: np.ndarray, rewards: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The posterior [tasks, functions] over `candidates` [functions, 3, arms], and which tasks match poorly.

    `choices` and `rewards` are [tasks, trials]. A match is poor if the best function leaves an outlier.
    """
    subtask = np.repeat(np.arange(3), TRIALS)[-choices.shape[1] :]
    expected = np.maximum(candidates[:, subtask, choices], 0).swapaxes(0, 1)
    distance = np.abs(rewards[:, None] - expected) / NOISE
    posterior = softmax(-0.5 * (np.minimum(distance, OUTLIER) ** 2).sum(-1), axis=1)
    return posterior, distance[np.arange(len(choices)), posterior.argmax(1)].max(-1) > OUTLIER


def _recover(trials: pd.DataFrame, pool: Pool) -> tuple[np.ndarray, np.ndarray]:
    """Every arm's expected regret, and whether the match is poor, for tasks of one family and condition."""
    first = trials.iloc[0]
    if (first.rule, first.family) not in pool:
        raise UsageError(
            f"{first.file}, line {trials.line[trials.final].iloc[0]}: the reward functions have no "
            f"{first.rule} family {first.family!r}. Check that the file came with the option for its rule."
        )
    candidates = pool[first.rule, first.family]
    length = 3 * TRIALS if first.curriculum else TRIALS
    choices = trials.choice.to_numpy().reshape(-1, length)
    rewards = trials.reward.to_numpy().reshape(-1, length)
    posterior, poor = match(candidates, choices, rewards)
    composite = candidates[:, -1]
    gaps = posterior @ (composite.max(1, keepdims=True) - composite)
    return np.repeat(gaps, length, axis=0), np.repeat(poor, length)


def with_regret(study: Study, functions: Path | None, keep_all: bool = False) -> Study:
    """Add `regret`, `chance` and `poor` to the final sub-task's trials, and `included` to the people.

    Arm means in a file are taken as they are; other tasks are matched against the pool at `functions`.
    """
    trials = study.trials.assign(family=study.trials.groupby(["person", "task"]).function.transform("last"))
    means = trials[MEANS].to_numpy(float)
    gaps = means.max(1, keepdims=True) - means
    poor = np.zeros(len(trials), bool)
    lacking = (trials.final & trials[MEANS[0]].isna()).groupby([trials.person, trials.task]).transform("any")
    pool = read_pool(functions) if functions else None
    for _, group in trials[lacking].groupby(["rule", "curriculum", "family"]):
        if pool is None:
            raise UsageError(
                f"{group.file.iloc[0]} has tasks without arm means, so it needs --functions: {SOURCE}."
            )
        gaps[group.index], poor[group.index] = _recover(group, pool)
    for (file, rule), share in pd.Series(poor).groupby([trials.file, trials.rule]).mean().items():
        if share > 0.5:
            raise UsageError(
                f"{file}: {share:.0%} of its tasks match none of the {rule} functions. Check that the "
                f"file came with the option for its rule, and that --functions is {SOURCE}."
            )
    gaps[~trials.final.to_numpy(bool)] = np.nan
    chosen = gaps[np.arange(len(trials)), trials.choice.to_numpy(int)]
    trials = trials.assign(regret=chosen, chance=gaps.sum(1) / ARMS, poor=poor)

    people = study.people.join(trials.groupby("person")[["regret", "chance"]].mean())
    people["poor_tasks"] = (
        trials[trials.trial == 0].groupby("person").poor.sum().reindex(people.index, fill_value=0)
    )
    people["above_chance"] = people.regret < people.chance
    people["included"] = (people.tasks > 0) & (people.above_chance | keep_all)
    return Study(people, trials)


def final_trials(study: Study) -> pd.DataFrame:
    """The included participants' final sub-tasks, with `trial` counted from 1 to 5."""
    trials = study.trials
    final = trials[trials.final & trials.person.isin(study.people.index[study.people.included])]
    return final.assign(trial=final.trial % TRIALS + 1)
