"""The bandit paper's claims and figures, and two questions that it leaves open."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import jax
import numpy as np
import pandas as pd

from jaxcomp.reports import stats
from jaxcomp.reports.runs import read_with_settings
from jaxcomp.reports.sections import COLOURS, DASHES, Claim, Plot, Section, Table, panels, verdict
from jaxcomp.studies.bandits import pairings
from jaxcomp.tasks.bandit_env import CompositionalBandit

RULES = "additive", "change-point"
TRIALS = [f"regret_{trial}" for trial in range(1, 6)]
CHANCE = {"additive": 2.89, "change-point": 2.65}  # of the paper's equations; the tests check both
PAPER_EPISODES = 200_000
# What we take the paper's words to mean, in regret.
NEAR_ZERO, NEAR_CHANCE, CAUGHT_UP, NO_LEARNING = 0.1, 0.2, 0.5, 0.05
AGENTS = {"bandit-meta-rl": "Meta-RL", "bandit-gp": "GP"}


def shortened(runs: pd.DataFrame) -> bool:
    if "episodes" not in runs:
        return False
    return bool((runs.episodes < PAPER_EPISODES).any() or (runs.batch_size > 1).any())


def claims(agent: str, runs: pd.DataFrame) -> Iterator[Claim]:
    for (rule, curriculum), cell in runs.groupby(["rule", "curriculum"]):
        where = f"{agent}, {rule}, {'with' if curriculum else 'no'} curriculum"
        claim, chance = partial(Claim, shortened=shortened(cell)), CHANCE[rule]
        regret = stats.mean(cell.regret_1).within(0)
        first = partial(claim, f"{where}: regret on the first trial", ours=regret)
        if curriculum:
            yield first(paper="close to zero", high=NEAR_ZERO)
            text = f"{where}: regret's fall from trial 1 to 5"
            fall = stats.mean(cell.regret_1 - cell.regret_5)
            yield claim(text, paper="no further learning", ours=fall, low=-NO_LEARNING, high=NO_LEARNING)
        else:
            yield first(paper=f"chance ({chance})", low=chance - NEAR_CHANCE, high=chance + NEAR_CHANCE)
            text, last = f"{where}: regret on the fifth trial", stats.mean(cell.regret_5).within(0)
            yield claim(text, paper="catches up in 3 or 4 trials", ours=last, high=CAUGHT_UP)


def examples() -> Plot:
    (figure, axes), data = panels(2, 3, sharex=True, sharey=True), []
    for rule, row, seed in zip(RULES, axes.reshape(2, 3), (7, 1), strict=True):
        env = CompositionalBandit(rule)
        means = np.array(jax.jit(env.draw)(jax.random.PRNGKey(seed), env.default_params).means)
        for ax, values, name, colour in zip(row, means, ("linear", "periodic", rule), COLOURS, strict=False):
            ax.bar(range(env.arms), values, color=colour)
            ax.set(title=name.capitalize())
            data += [{"rule": rule, "function": name, "arm": arm, "mean": x} for arm, x in enumerate(values)]
        row[0].set(ylabel="Mean reward")
    for ax in axes[3:]:
        ax.set(xlabel="Arm")
    caption = (
        "Figure 2: an example task for each rule. With the curriculum an agent plays a row from left to "
        "right, five trials each. Without it, the agent plays only the last."
    )
    return Plot("bandit-tasks", caption, figure, pd.DataFrame(data))


def regret_curves(agents: dict[str, pd.DataFrame]) -> Plot:
    figure, axes = panels(1, 2, sharey=True)
    lines, data = {}, {}
    for ax, rule, letter in zip(axes, RULES, "ab", strict=True):
        ax.axhline(CHANCE[rule], color=COLOURS[-1], linestyle=":", linewidth=1)
        for index, (agent, runs) in enumerate(agents.items()):
            colour, marker = COLOURS[index], "os^"[index]
            trials = np.arange(1, 6) + 0.1 * (index - (len(agents) - 1) / 2)  # or the markers hide each other
            for curriculum, cell in runs[runs.rule == rule].groupby("curriculum"):
                label = f"{agent}, {'with' if curriculum else 'no'} curriculum"
                style = {"color": colour, "marker": marker, "linestyle": DASHES[not curriculum], "capsize": 2}
                style |= {"markersize": 5, "markerfacecolor": colour if curriculum else "white"}
                regret = cell[TRIALS].mean(skipna=False)  # a mean of the survivors would flatter
                lines[label] = ax.errorbar(trials, regret, cell[TRIALS].sem(), label=label, **style)
                data[rule, label] = pd.DataFrame({"mean": regret, "standard_error": cell[TRIALS].sem()})
        ax.set(
            title=f"({letter}) {rule.capitalize()}", xlabel="Trial of the final sub-task", xticks=range(1, 6)
        )
    axes[0].set(ylabel="Mean regret")
    figure.legend(lines.values(), lines, loc="outside lower center", ncols=3, frameon=False, fontsize="small")
    figure.set_figheight(3.8)
    caption = (
        "Figure 3 a, b: regret on tasks that training never drew, with standard errors over seeds. The "
        "dotted line is chance. The GP agent has the paper's greedy policy. An agent with a diverged run has "
        "no line."
    )
    return Plot(
        "bandit-regret", caption, figure, pd.concat(data, names=["rule", "agent", "metric"]).reset_index()
    )


def by_trial(runs: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    """Mean regret on each trial, and its 95% interval."""
    cells = runs.groupby(keys, sort=False)
    table = cells[TRIALS].agg(lambda values: stats.mean(values).within(0).text())
    table.columns = [name.replace("regret_", "trial ") for name in TRIALS]
    return table.assign(runs=cells.size()).reset_index()


def catch_up(runs: pd.DataFrame) -> Table:
    keys = ["rule", "policy", "prior_mean", "hyperparameters"]
    table = by_trial(runs, keys)
    verdicts = [
        verdict(stats.mean(cell.regret_5), high=CAUGHT_UP) for _, cell in runs.groupby(keys, sort=False)
    ]
    table["catches up"] = [{"agrees": "yes", "differs": "no"}.get(each, "cannot tell") for each in verdicts]
    return Table(
        f"GP agents without the curriculum. To catch up is to be below {CAUGHT_UP} on trial 5.", table
    )


def withheld(runs: pd.DataFrame, others: dict[str, pd.DataFrame]) -> Table:
    caption = (
        "Does the meta-RL agent compose? First-trial regret after training that never paired one slope sign "
        "with one phase, beside other agents' regret on that same pairing."
    )
    if shortened(runs):
        caption += " Training was shortened."
    return Table(caption, pairings.by_pairing(runs, others))


def recipes(runs: pd.DataFrame) -> Table:
    caption = (
        f"What makes it compose? First-trial regret with {runs.withhold.iloc[0]} withheld. `variety` is the "
        "share of training functions whose arms are shuffled."
    )
    return Table(caption, pairings.by_recipe(runs))


def curriculum_findings(agents: dict[str, pd.DataFrame]) -> Iterator[str]:
    for agent, runs in agents.items():
        by_rule = runs[runs.curriculum].groupby("rule").regret_1
        regrets = " and ".join(f"{stats.mean(each).within(0).text()} ({rule})" for rule, each in by_rule)
        if regrets:
            yield (
                f"After the curriculum, the {agent} agent's regret on the first trial is {regrets}, from "
                f"{by_rule.size().min()} runs each. The paper says close to zero, and chance is about 2.8."
            )


def section(out: Path) -> Section:
    """From the folders under `out` that are named after the bandit experiments. Any may be missing."""
    agents = {
        agent: runs for name, agent in AGENTS.items() if (runs := read_with_settings(out / name)) is not None
    }
    found = [claim for agent, runs in agents.items() for claim in claims(agent, runs)]
    references = read_with_settings(out / "bandit-references")
    named = {} if references is None else dict(list(references.groupby("agent", sort=False)))

    items: list[Plot | Table | str] = [examples()]
    if agents:
        items.append(
            regret_curves(agents | ({"Exact posterior": named["exact"]} if "exact" in named else {}))
        )
    if agents or named:
        every = pd.concat(runs.assign(agent=agent) for agent, runs in (agents | named).items())
        every = every.sort_values(["rule", "curriculum"], ascending=[True, False], kind="stable")
        table = by_trial(every, ["rule", "curriculum", "agent"])
        items.append(Table("Regret in the final sub-task, with the references and the controls.", table))
    if (runs := read_with_settings(out / "bandit-catch-up")) is not None:
        items.append(catch_up(runs))
    findings = list(curriculum_findings(agents))
    gp = read_with_settings(out / "bandit-pairings-gp")
    others = {
        "GP": agents.get("GP") if gp is None else gp,
        "Meta-RL trained on all": agents.get("Meta-RL"),
        "random": named.get("random"),
    }
    if (runs := read_with_settings(out / "bandit-pairings")) is not None:
        items.append(withheld(runs, {name: other for name, other in others.items() if other is not None}))
        findings += pairings.pairing_findings(runs)
    if (runs := read_with_settings(out / "bandit-recipes")) is not None:
        items.append(recipes(runs))
        findings += pairings.recipe_findings(runs)
    if (runs := read_with_settings(out / "bandit-pairings-best")) is not None:
        caption = "The best composer that we have found: longer training, mostly on shuffled functions."
        items.append(Table(caption, pairings.by_pairing(runs, {})))
    if (runs := read_with_settings(out / "bandit-bounded")) is not None:
        table = by_trial(runs, ["rule", "curriculum", "budget"])
        spent = runs.groupby(["rule", "curriculum", "budget"], sort=False).description_length.mean()
        table.insert(3, "nats used", spent.round(1).to_numpy())
        caption = "Regret of meta-RL agents with a budget on their description length"
        items.append(Table(f"{caption}, after {runs.episodes.max():,} episodes.", table))
    return Section("Compositional bandits", items, found, findings)
