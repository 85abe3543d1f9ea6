"""Print the tables of docs/lookup.md from the CSV files in this folder.

`--write` updates that page and the README's figure.
The page gives every file's command.
"""

import re
import sys
from pathlib import Path

import pandas as pd

from jaxcomp.reports.stats import share, variance_share
from jaxcomp.studies.lookup import beyond, figures
from jaxcomp.studies.lookup import section as lookup
from jaxcomp.studies.lookup.runs import HELDOUT, means, percent, reruns, spread, spread_by

HERE = Path(__file__).parent


def read(name: str) -> pd.DataFrame:
    return pd.read_csv(HERE / f"{name}.csv")


def search() -> pd.DataFrame:
    experiments = lookup.EXPERIMENTS | {"renamed-codes": ("Renamed codes", "")}
    del experiments["search-short"]
    return pd.DataFrame(
        {"Experiment": label, "Paper": paper, **spread(read(f"lookup-{name}"))}
        for name, (label, paper) in experiments.items()
    )


def initialisation() -> pd.DataFrame:
    frame, found = read("lookup-initialisation"), read("lookup-search").set_index("seed")[HELDOUT]
    table = spread_by(frame, ["init_seed"], above=())
    table.insert(1, "In the search", [f"{found[seed]:.0%}" for seed in table["init_seed"]])
    explained = variance_share(list(reruns(frame).values())).text(percent=True)
    return table.assign(**{"Share of variance": [explained, ""]})


def noise() -> pd.DataFrame:
    default = {"learning_rate": 0.001, "staleness": 40}
    frames = [read(f"lookup-{name}") for name in ("search", "search-staleness")]
    frames.append(read("lookup-search-rate").assign(learning_rate=0.003))
    return spread_by(
        pd.concat(frames).fillna(default).astype({"staleness": int}), list(default), above=(0.5,)
    )


def plateau() -> pd.DataFrame:
    return pd.DataFrame(
        {
            "atomic_episodes": atomic,
            "weight_decay": decay,
            "Runs": len(runs),
            "Under 10% on training items": percent(share(runs["train_accuracy"] < 0.1)),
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
        spread_by(runs, ["tables_seed"]) for runs in (frame, frame.assign(tables_seed="all"), without)
    )


def choices() -> pd.DataFrame:
    """Two runs a cell are too few for an interval, so each is listed."""
    cells = read("lookup-training-choices").groupby(list(lookup.CHOICES))[["train_accuracy", HELDOUT]]
    table = cells.agg(lambda runs: ", ".join(map("{:.0%}".format, runs)))
    return table.set_axis(["Training items", "Held-out items"], axis=1).reset_index()


def questions() -> pd.DataFrame:
    found = {
        label: spread_by(read(f"lookup-{name}"), ["weight_decay"]) for name, label in beyond.QUESTIONS.items()
    }
    return pd.concat(found, names=["Question"]).reset_index("Question")


def machine_tasks() -> pd.DataFrame:
    runs = {(model, "gru"): read(f"machine-tasks-{model}-gru") for model in ("baseline", "guided")}
    return beyond.machine_tasks_table(runs)


def markdown(frame: pd.DataFrame) -> str:
    rows = [frame.columns, ["---"] * frame.shape[1], *frame.astype(object).fillna("").to_numpy()]
    return "\n".join("| " + " | ".join(map(str, row)) + " |" for row in rows)


def tables() -> dict[str, str]:
    frames = {
        "automaton": automaton(),
        "search": search(),
        "initialisation": initialisation(),
        "choices": choices(),
        "noise": noise(),
        "plateau": plateau(),
        "regularised": regularised(),
        "evolution": spread_by(read("lookup-evolution"), ["search"]),
        "questions": questions(),
        "machine-tasks": machine_tasks(),
    }
    return {name: f"<!-- {name} -->\n{markdown(frame)}\n" for name, frame in frames.items()}


if __name__ == "__main__":
    made = tables()
    print("\n".join(made.values()))
    if "--write" in sys.argv:
        page = HERE.parent / "lookup.md"
        text = re.sub(r"<!-- (\S+) -->\n(?:\|.*\n)*", lambda old: made[old[1]], page.read_text("utf-8"))
        page.write_text(text, "utf-8")
        runs = {
            "The paper's training": read("lookup-search"),
            "With weight decay": read("lookup-regularised"),
        }
        heldout = {name: each[HELDOUT].to_numpy() for name, each in runs.items()}
        figures.histograms(heldout).savefig(HERE.parent / "figures" / "composition.png", dpi=100)
