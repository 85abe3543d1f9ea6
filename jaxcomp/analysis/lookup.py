"""The report's section on Liška, Kruszewski and Baroni (2018), in the paper's order."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

import jaxcomp
from jaxcomp.analysis import lookup_figures as figures
from jaxcomp.analysis.lookup_runs import Runs, extremes, percent, reruns, spread, spread_by
from jaxcomp.analysis.sections import Claim, Plot, Section, Table
from jaxcomp.analysis.stats import Estimate, difference, mean, share, share_difference, variance_share
from jaxcomp.tasks.lookup import OUTPUTS, Lookup
from jaxcomp.tasks.tokens import NO_TARGET

FULL_LENGTH = 2_000_000
CHOICES = "feedback", "stop_at_error", "staleness", "learning_rate"
# The name after `lookup-`: its label, and what the paper found.
EXPERIMENTS = {
    "search": ("Search", "19.6%; about 2% of runs above 80%"),
    "search-short": ("Search, shortened", ""),
    "untrained": ("Untrained", "chance"),
    "random-codes": ("Random codes", "4.56%"),
    "shuffled-codes": ("Shuffled codes", "as the search"),
    "composed-only": ("Composed tasks only", "more runs at baseline, and more above 90%"),
    "unseen-pairs": ("Unseen pairs", "poor"),
    "final-only": ("Final output only", "as the search"),
}
HISTOGRAMS = {
    "search": (4, 0.196),
    "random-codes": (5, 0.0456),
    "shuffled-codes": (6, None),
    "composed-only": (7, None),
}
Study = dict[str, Runs]


def section(out: Path) -> Section:
    names = *EXPERIMENTS, "automaton", "initialisation", "training-choices"
    study = {name: Runs.read(out / f"lookup-{name}") for name in names}
    return Section("Lookup-table composition", list(_items(study)), list(_claims(study)))


def chance(task: Lookup) -> tuple[float, float]:
    """The exact held-out accuracy of random characters, and of random bits followed by the dot."""
    lengths = (task.items.targets[task.items.rows["heldout"]] != NO_TARGET).sum(1)
    return np.mean((1 / len(OUTPUTS)) ** lengths), np.mean(0.5 ** (lengths - 1))


def _reference(study: Study, control: Runs) -> np.ndarray:
    """Held-out accuracy in the search of the control's length: length alone changes it a great deal."""
    for search in study["search"], study["search-short"]:
        if search.episodes == control.episodes:
            return search.column()
    return np.array([])


def _picked(study: Study) -> str:
    """Whether the initialisations that were rerun are the ones that the paper would pick."""
    search, seeds = study["search"], set(reruns(study["initialisation"].frame))
    if np.isfinite(search.column()).sum() > 1 and seeds == set(extremes(search.frame)):
        return "the search's best and worst"
    return "other seeds than the search's best and worst"


def _named_reruns(study: Study) -> dict[str, np.ndarray]:
    """Each initialisation's reruns, under a title that says how it did in the search."""
    searched = dict(zip(study["search"].column("seed"), study["search"].column(), strict=True))
    return {
        f"Seed {seed}" + (f", {searched[seed]:.0%} in the search" if seed in searched else ""): sample
        for seed, sample in reruns(study["initialisation"].frame).items()
    }


def _claims(study: Study) -> Iterator[Claim]:
    def claim(name: str, text: str, paper: str, ours: Estimate, low: float, high: float) -> Claim:
        return Claim(text, paper, ours, (low, high), True, study[name].shorter_than(FULL_LENGTH))

    def held_out(name: str, text: str, low: float, high: float) -> Claim:
        paper = EXPERIMENTS[name][1].partition(";")[0]
        return claim(name, f"{text} (held-out accuracy)", paper, mean(study[name].column()), low, high)

    def unchanged(name: str, text: str) -> Claim:
        gap = difference(study[name].column(), _reference(study, study[name]))
        return claim(name, f"{text} (held-out accuracy less the search's)", "no difference", gap, -0.05, 0.05)

    search, composed = study["search"], study["composed-only"]
    solved = mean(study["automaton"].column("accuracy"))
    yield claim(
        "automaton", "An LSTM taught the automaton composes (all 576 items)", "96%", solved, 0.96, np.inf
    )
    yield held_out("untrained", "Untrained networks do no better than chance", -np.inf, 0.02)
    mastered = share(search.column("train_accuracy") >= 0.95)
    yield claim("search", "Runs that master the training items (95% or more)", "most", mastered, 0.5, 1)
    yield held_out("search", "The average run composes a little", 0.166, 0.226)
    yield claim(
        "search", "Runs above 80% held-out accuracy", "about 2%", share(search.column() > 0.8), 0.01, 0.04
    )
    yield held_out("random-codes", "Random task codes give a low baseline", 0.03, 0.06)
    yield unchanged("shuffled-codes", "Shuffling the codes changes nothing")
    gain = share_difference(composed.column() > 0.9, _reference(study, composed) > 0.9)
    text = "Without atomic tasks, more runs pass 90% (share less the search's)"
    yield claim("composed-only", text, "more", gain, 0, np.inf)
    explained = variance_share(list(reruns(study["initialisation"].frame).values()))
    text = f"The initialisation has no effect (its share of the variance; {_picked(study)})"
    yield claim("initialisation", text, "none", explained, -np.inf, 0.1)
    lucky = share(study["unseen-pairs"].column() > 0.8)
    yield claim("unseen-pairs", "Runs above 80% on unseen pairs of tables", "poor", lucky, 0, 0.02)
    yield unchanged("final-only", "Asking for the final output only changes nothing")


def _items(study: Study) -> Iterator[Plot | Table | str]:
    ran = {name: runs for name, runs in study.items() if len(runs.frame)}
    if "automaton" in ran:
        yield from _automaton(ran["automaton"])
    if "search" in ran:
        curves = figures.learning_curves(jaxcomp.load_curves(ran["search"].folder))
        caption = (
            f"Figure 3. Learning in the search, over {ran['search'].length} episodes. Thin lines are runs."
        )
        yield Plot("lookup-figure-3", caption, curves)
    yield _baselines(study)
    for name, (number, paper) in HISTOGRAMS.items():
        if name in ran:
            label = EXPERIMENTS[name][0]
            figure = figures.histograms({label: ran[name].column()}, paper)
            yield Plot(
                f"lookup-figure-{number}",
                f"Figure {number}. {label}, after {ran[name].length} episodes.",
                figure,
            )
    if samples := _named_reruns(study):
        figure = figures.histograms(samples)
        length = study["initialisation"].length
        caption = f"Figures 8 and 9. Initialisations rerun for {length} episodes: {_picked(study)}."
        yield Plot("lookup-figures-8-9", caption, figure)
    rows = [
        {"Experiment": label, "Episodes": ran[name].length, **spread(ran[name].frame), "Paper": paper}
        for name, (label, paper) in EXPERIMENTS.items()
        if name in ran
    ]
    if rows:
        yield Table("The search and its controls, with 95% intervals.", pd.DataFrame(rows))
    if choices := ran.get("training-choices"):
        caption = f"Settings that the paper leaves open, after {choices.length} episodes."
        yield Table(caption, spread_by(choices.frame, CHOICES, above=(0.8,)))
    if missing := [f"lookup-{name}" for name in study if name not in ran and name != "search-short"]:
        yield f"Not run at this scale: {', '.join(missing)}."


def _automaton(runs: Runs) -> Iterator[Plot]:
    first = runs.frame.iloc[0]
    cell = {"tables_seed": int(first["tables_seed"])} if "tables_seed" in first else {}
    network = jaxcomp.restore(runs.folder, int(first["seed"]), **cell)
    task = Lookup(tables_seed={**runs.settings, **cell}["tables_seed"])
    caption = f"Section 4.1. The hidden state through one composed episode, after {runs.length} episodes."
    yield Plot("lookup-automaton", caption, figures.hidden_state(network, task))


def _baselines(study: Study) -> Table:
    characters, well_formed = chance(Lookup())
    rows = [
        ("RNN", "19.60%", percent(mean(study["search"].column()))),
        ("Random output", "0.00%", f"{characters:.2%} (exact)"),
        ("Random well-formed output", "0.01%", f"{well_formed:.2%} (exact)"),
        ("Random task codes", "4.56%", percent(mean(study["random-codes"].column()))),
    ]
    caption = (
        "Table 2. Held-out accuracy. The table after the figures gives each experiment's runs and length."
    )
    return Table(caption, pd.DataFrame(rows, columns=["Model", "Paper", "Ours"]))
