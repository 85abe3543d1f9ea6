"""Print the manual's tables of results from the CSV files in this folder.

`--write` updates the pages and their figures. README.md gives the commands that made the files.
"""

import math
import re
import sys
from collections.abc import Iterable
from pathlib import Path

import pandas as pd

from jaxcomp.reports.sections import Claim, Plot
from jaxcomp.reports.stats import mean, share
from jaxcomp.studies.bandits import pairings
from jaxcomp.studies.bandits.people import curves
from jaxcomp.studies.classics import published
from jaxcomp.studies.classics import section as classics
from jaxcomp.studies.lookup import beyond, figures, inside, length, needles
from jaxcomp.studies.lookup import section as lookup
from jaxcomp.studies.lookup.runs import HELDOUT, NO_RUNS, means, spread_by

HERE = Path(__file__).parent
FULL_LENGTH = {"atomic_episodes": 1_000_000, "mixed_episodes": 1_000_000}
# Where no reference plays: the most that there is, rejax's PPO, or the best single run that we have seen.
BEST_KNOWN = {"cartpole-positions": 500, "acrobot": -80, "pendulum": -150, "meta-maze": 169}
HIGHEST_RETURNS = {"cartpole-positions": 500, "t-maze": 1, "repeat-previous": 1}


def read(name: str) -> pd.DataFrame:
    return pd.read_csv(HERE / f"{name}.csv")


def haystack() -> lookup.Study:
    """The search and its controls. The shortened search is only for small reproductions."""
    return {
        name: NO_RUNS if name == "short" else read(file).assign(**FULL_LENGTH)
        for name, file in lookup.NAMES.items()
    }


def verdicts(claims: Iterable[Claim]) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "Claim": claim.text,
            "Paper": claim.paper,
            "Borne out by": claim.range,
            "Ours": claim.ours.text(percent=claim.percent),
            "Runs": claim.ours.runs,
            "Verdict": claim.verdict,
        }
        for claim in claims
        if claim.ours.runs
    )


def plateau() -> pd.DataFrame:
    return pd.DataFrame(
        {
            "atomic_episodes": atomic,
            "weight_decay": decay,
            "Runs": len(runs),
            "Under 10% on training items": share(runs["train_accuracy"] < 0.1).text(percent=True),
        }
        for (atomic, decay), runs in read("lookup-plateau").groupby(["atomic_episodes", "weight_decay"])
    )


def automaton() -> pd.DataFrame:
    frame = read("lookup-automaton")
    row = means(frame, ["accuracy", "atomic_accuracy", "composed_accuracy"])
    return pd.DataFrame([row | {"Worst run": f"{frame['accuracy'].min():.1%}", "Paper": "96%"}])


def regularised() -> pd.DataFrame:
    frame = read("lookup-regularised")
    without = read("lookup-regularised-no-decay").assign(tables_seed="all, without decay")
    return pd.concat(
        spread_by(runs, "tables_seed") for runs in (frame, frame.assign(tables_seed="all"), without)
    )


def questions() -> pd.DataFrame:
    sweeps = {label: read(f"lookup-{name}") for name, label in beyond.QUESTIONS.items()}
    return beyond.questions_table(sweeps).drop(columns="Episodes")


def machine_tasks() -> pd.DataFrame:
    runs = {(model, "gru"): read(f"machine-tasks-{model}") for model in beyond.MODELS}
    return beyond.machine_tasks_table(runs)


def markdown(frame: pd.DataFrame) -> str:
    rows = [frame.columns, ["---"] * frame.shape[1], *frame.astype(object).fillna("").to_numpy()]
    return "\n".join("| " + " | ".join(map(str, row)) + " |" for row in rows)


def ends() -> pd.DataFrame:
    """For each experiment, the total reward of a random agent and the best known one."""
    bandit = (
        read("rl2-bandit-references").query("arms == 5 and trials == 100").assign(experiment="rl2-bandit")
    )
    mdp = read("rl2-mdp-references").query("inner_episodes == 10").assign(experiment="rl2-mdp")
    runs = pd.concat([bandit, mdp, read("suite-references")]).query("agent != 'oracle'")
    means = runs.pivot_table("episode_return", "experiment", "agent")
    means.loc["rl2-bandit", "random"] = 50  # exactly, for uniform arms
    return pd.DataFrame({"random": means["random"], "best": means.max(axis=1).to_dict() | BEST_KNOWN})


def gap_closed(runs: pd.DataFrame) -> pd.Series:
    random, best = (ends()[end][runs["experiment"]].to_numpy() for end in ("random", "best"))
    return (runs["episode_return"] - random) / (best - random)


def defaults() -> pd.DataFrame:
    known, rows = ends(), []
    for name, runs in read("suite").assign(share=gap_closed).groupby("experiment", sort=False):
        rows.append(
            {
                "Experiment": f"`{name}`",
                "Random": f"{known['random'][name]:.4g}",
                "Best known": f"{known['best'][name]:.4g}",
                "Ours": mean(runs["episode_return"]).within(high=HIGHEST_RETURNS.get(name, math.inf)).text(),
                "Gap closed": f"{runs['share'].mean():.1%}",
                "Worst seed": f"{runs['share'].min():.1%}",
                "Core-seconds a run": f"{runs['core_seconds'].mean():.0f}",
            }
        )
    return pd.DataFrame(rows)


def held_out() -> pd.DataFrame:
    cells = read("held-out").groupby("task", sort=False)
    return pd.DataFrame(
        {"Task": f"`{task}`", "Ours": mean(runs["episode_return"]).text(), "Best known": runs["best"].iloc[0]}
        for task, runs in cells
    )


def cores() -> pd.DataFrame:
    runs = read("cores").assign(share=lambda runs: 100 * gap_closed(runs))
    cells = runs.groupby(["experiment", "core"], sort=False)["share"].apply(
        lambda cell: mean(cell).within(high=100 if cell.name[0] in HIGHEST_RETURNS else math.inf).text()
    )
    return (
        cells.unstack(fill_value="", sort=False).rename_axis(index="Experiment", columns=None).reset_index()
    )


def meta_rl_page() -> dict[str, pd.DataFrame]:
    study = {name: read(name) for name in classics.EXPERIMENTS}
    stays = study["two-step"].filter(like="stay_")
    return {
        "defaults": defaults(),
        "held-out": held_out(),
        "cores": cores(),
        **{name: classics.rl2_table(study, name) for name in classics.RL2},
        "wang": classics.wang_table(study),
        "two-step": pd.DataFrame({name: [mean(runs).within(0, 1).text()] for name, runs in stays.items()}),
        "verdicts": verdicts(classics.claims(study)),
    }


def suite() -> pd.DataFrame:
    rows = []
    for name, runs in read("suite-references").groupby("experiment", sort=False):
        totals = runs.groupby("agent")["episode_return"]
        text, best = (
            totals.agg(lambda cell: mean(cell).text()),
            totals.mean().drop("oracle", errors="ignore").idxmax(),
        )
        rows.append(
            {
                "Experiment": f"`{name}`",
                "Random": text["random"],
                "Best reference": "" if best == "random" else f"{text[best]}, `{best}`",
                "Oracle": text.get("oracle", ""),
            }
        )
    return pd.DataFrame(rows)


def references_page() -> dict[str, pd.DataFrame]:
    bandits = read("rl2-bandit-references").assign(episode_return=published.bandit_reward)
    return {
        "suite": suite(),
        "bandits": published.beside(published.BANDITS, bandits, ["gittins", "thompson", "ucb", "greedy"]),
        "mdps": published.beside(
            published.MDPS, read("rl2-mdp-references"), ["random", "psrl", "beb", "oracle"]
        ),
    }


def lookup_page() -> dict[str, pd.DataFrame]:
    study = haystack()
    return {
        "haystack": lookup.overview(study).drop(columns="Episodes"),
        "verdicts": verdicts(lookup.claims(study)),
        "needles": needles.table(study["search"]),
        "automaton": automaton(),
        "inside": inside.table(read("lookup-inside")),
    }


def composition_page() -> dict[str, pd.DataFrame]:
    return {
        "regularised": regularised(),
        "plateau": plateau(),
        "questions": questions(),
        "length": length.table(read("lookup-length")),
        "published": length.PUBLISHED,
        "machine-tasks": machine_tasks(),
        "evolution": spread_by(read("lookup-evolution"), "search"),
    }


def bandits_page() -> dict[str, pd.DataFrame]:
    others = {
        "GP": read("bandit-pairings-gp").assign(curriculum=True),
        "random": read("bandit-references").query("agent == 'random'"),
    }
    return {
        "pairings": pairings.by_pairing(read("bandit-pairings"), others),
        "recipes": pairings.by_recipe(read("bandit-recipes").assign(withhold="rising-even")),
        "best": pairings.by_pairing(read("bandit-pairings-best"), others),
    }


def by_condition(frame: pd.DataFrame, rows: str, values: str) -> pd.DataFrame:
    """A column for each rule and condition, and the rows in the order in which they first occur."""
    return pd.DataFrame(
        {
            f"{rule.capitalize()}, {'curriculum' if curriculum else 'none'}": curves.cell(
                frame, rule, curriculum
            ).set_index(rows)[values]
            for rule, curriculum in curves.CELLS
        },
        index=pd.Index(frame[rows].unique(), name=rows),
    ).reset_index()


def people_page() -> dict[str, pd.DataFrame]:
    fits = read("humans-comparison")
    fits = fits.assign(order=fits.groupby("model")["behind"].transform("mean")).sort_values("order")
    leaders = fits[fits["behind"] == 0]
    gaps = [
        f"{x.behind:.3f} ± {x.behind_high - x.behind:.3f}" if x.behind else "**leads**"
        for x in fits.itertuples()
    ]
    levels = [f"{x.log_likelihood:.2f} ± {x.high - x.log_likelihood:.2f}" for x in leaders.itertuples()]
    rows = [
        leaders.assign(Model="People", text=leaders["n"]),
        leaders.assign(Model="Leader's log-likelihood", text=levels),
        fits.assign(Model="`" + fits["model"] + "`", text=gaps),
    ]
    regret = read("humans-model-regret").query("trial == 1")
    nearest = regret.loc[regret.groupby([*curves.CELL, "model"])["distance"].idxmin()]
    budgets = nearest["variant"].fillna("").str.replace("budget=", " at ")
    nearest = nearest.assign(
        Model="`" + nearest["model"] + "`", text=nearest["distance"].map("{:.2f}".format) + budgets
    )
    pilots = read("people-bounded-pilots").rename(columns={"hidden_size": "Units"})
    pilots = pilots.assign(
        Updates=pilots["episodes"] // 32, regret=pilots.filter(like="regret_").mean(axis=1)
    )
    by_length = pilots.pivot_table("regret", ["Units", "Updates"], "budget").map("{:.2f}".format)
    return {
        "pilots": by_length.rename(columns="{:,.0f} nats".format).reset_index(),
        "comparison": by_condition(pd.concat(rows), "Model", "text"),
        "distances": by_condition(nearest, "Model", "text"),
    }


def rewritten() -> dict[Path, str]:
    """Each page, with its tables as the files give them."""
    pages = {
        HERE.parent / "meta-rl.md": meta_rl_page(),
        HERE.parent / "references.md": references_page(),
        HERE.parent / "lookup.md": lookup_page(),
        HERE.parent / "composition.md": composition_page(),
        HERE.parent / "bandits.md": bandits_page(),
        HERE.parent / "humans.md": people_page(),
    }
    return {path: with_tables(path.read_text("utf-8"), frames) for path, frames in pages.items()}


def with_tables(text: str, frames: dict[str, pd.DataFrame]) -> str:
    if missing := [name for name in frames if f"<!-- {name} -->" not in text]:
        raise ValueError(f"A page has no place for the tables {missing}.")
    return re.sub(
        r"<!-- (\S+) -->\n(?:\|.*\n)*", lambda old: f"<!-- {old[1]} -->\n{markdown(frames[old[1]])}\n", text
    )


def draw() -> None:
    folder, search = HERE.parent / "figures", read("lookup-haystack")
    runs = {
        "Low rate": read("lookup-search"),
        "Fitted rate": search,
        "Weight decay": read("lookup-regularised"),
    }
    heldout = {name: each[HELDOUT].to_numpy() for name, each in runs.items()}
    figures.histograms(heldout)[0].savefig(folder / "composition.png", dpi=100)
    length.figure(read("lookup-length").assign(depth=5))[0].savefig(folder / "lookup-length.png", dpi=100)
    fit = curves.budget_fit_figure(read("humans-budget-fit"), ["bounded"])
    fit.figure.savefig(folder / f"{fit.name}.png", dpi=100)
    study = haystack()
    for item in (
        *lookup.search_items(study["search"], read("lookup-haystack-curves")),
        *lookup.histograms(study),
    ):
        if isinstance(item, Plot) and f"{item.name}.png" in (HERE.parent / "lookup.md").read_text("utf-8"):
            item.figure.savefig(folder / f"{item.name}.png", dpi=100)
        elif isinstance(item, str):
            print(item)


if __name__ == "__main__":
    for path, text in rewritten().items():
        if "--write" in sys.argv:
            path.write_text(text, "utf-8")
        else:
            print(*re.findall(r"^<!--.*\n(?:\|.*\n)*", text, re.MULTILINE), sep="\n")
    if "--write" in sys.argv:
        draw()
