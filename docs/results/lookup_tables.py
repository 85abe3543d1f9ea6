"""Print the tables of docs/lookup.md from the CSV files in this folder.

`--write` updates that page and the README's figure.
A file is named after its experiment. `-short` marks a run of the search's controls at 100,000 + 200,000
episodes; the page gives every file's command.
"""

import re
import sys
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from jaxcomp.analysis import lookup, lookup_beyond, lookup_figures
from jaxcomp.analysis.lookup_runs import means, reruns, spread, spread_by, variance_share

HERE = Path(__file__).parent


def read(name: str) -> pd.DataFrame | None:
    return pd.read_csv(HERE / f"{name}.csv") if (HERE / f"{name}.csv").exists() else None


def search() -> pd.DataFrame:
    rows = []
    for name, (label, paper) in lookup.EXPERIMENTS.items():
        for suffix, length in ("", "none" if name == "untrained" else "full"), ("-short", "short"):
            frame = read(f"lookup-{name}{suffix}")
            if name != "search-short" and (frame is not None or not suffix):
                ours = {"Runs": "not run"} if frame is None else spread(frame)
                rows.append({"Experiment": label, "Length": length, "Paper": "" if suffix else paper, **ours})
    return pd.DataFrame(rows)


def initialisation() -> pd.DataFrame:
    rows = []
    for suffix, length in ("", "full"), ("-short", "short"):
        if (frame := read(f"lookup-initialisation{suffix}")) is not None:
            share = variance_share(list(reruns(frame).values())).text(percent=True)
            table = spread_by(frame[frame["seed"] != frame["init_seed"]], ["init_seed"], above=())
            rows.append(
                table.assign(**{"Length": length, "Share of variance": [share] + [""] * (len(table) - 1)})
            )
    return pd.concat(rows) if rows else pd.DataFrame()


def automaton() -> pd.DataFrame:
    frames = {"full": read("lookup-automaton"), "short": read("lookup-automaton-short")}
    return pd.DataFrame(
        {"Length": length}
        | means(frame, ["accuracy", "atomic_accuracy", "composed_accuracy"])
        | {"Worst run": f"{frame['accuracy'].min():.1%}", "Paper": "96%"}
        for length, frame in frames.items()
        if frame is not None
    )


def regularised() -> pd.DataFrame:
    frame = read("lookup-regularised")
    return pd.concat(spread_by(runs, ["tables_seed"]) for runs in (frame, frame.assign(tables_seed="all")))


def cells(name: str, keys: Sequence[str], above: Sequence[float] = (0.9,)) -> pd.DataFrame:
    frame = read(name)
    return pd.DataFrame() if frame is None else spread_by(frame, keys, above)


def questions() -> pd.DataFrame:
    found = {
        label: cells(f"lookup-{name}", ["weight_decay"]) for name, label in lookup_beyond.QUESTIONS.items()
    }
    return pd.concat(found, names=["Question"]).reset_index("Question")


def machine_tasks() -> pd.DataFrame:
    files = {(model, cell): read(f"machine-tasks-{model}-{cell}") for model, cell in lookup_beyond.PUBLISHED}
    return lookup_beyond.machine_tasks_table({key: runs for key, runs in files.items() if runs is not None})


def markdown(frame: pd.DataFrame) -> str:
    if frame.empty:
        return "| Not run |\n| --- |"
    rows = [frame.columns, ["---"] * frame.shape[1], *frame.astype(object).fillna("").to_numpy()]
    return "\n".join("| " + " | ".join(map(str, row)) + " |" for row in rows)


def tables() -> dict[str, str]:
    frames = {
        "automaton": automaton(),
        "search": search(),
        "initialisation": initialisation(),
        "choices": cells("lookup-training-choices-short", lookup.CHOICES, above=()),
        "regularised": regularised(),
        "evolution": cells("lookup-evolution", ["search"]),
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
        heldout = {
            name: each["heldout_accuracy"].to_numpy() for name, each in runs.items() if each is not None
        }
        lookup_figures.histograms(heldout).savefig(HERE.parent / "figures" / "composition.png", dpi=100)
