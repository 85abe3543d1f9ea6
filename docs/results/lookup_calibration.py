"""Choose the learning rate of `lookup-haystack`: python docs/results/lookup_calibration.py

The rule was fixed before the runs of lookup-calibration.csv were made:

1. Train seeds 1,000,000 to 1,000,011 at each of the rates 0.0046, 0.0047, 0.0048 and 0.0049, at full length,
   with fresh gradients and own feedback. No other experiment uses these seeds.
2. Add the two pilot means that bracket the paper's.
3. Fit a straight line to mean held-out accuracy against the rate, weighting each rate by its runs.
4. Take the rate at which the line meets the paper's 19.6%, to the nearest 0.00005, within the bracket.
"""

from pathlib import Path

import numpy as np
import pandas as pd

PAPER_MEAN = 0.196
GRAIN = 0.00005
# Seeds 9000:9024 at the lower rate, and 400:416 and 600:632 at the higher. Only their means were kept.
PILOTS = pd.DataFrame({"mean": [0.164, 0.247], "size": [24, 48]}, index=[0.0045, 0.005])


def means() -> pd.DataFrame:
    runs = pd.read_csv(Path(__file__).with_name("lookup-calibration.csv"))
    ours = runs.groupby("learning_rate")["heldout_accuracy"].agg(["mean", "size"])
    return pd.concat([PILOTS, ours]).sort_index()


def chosen_rate() -> float:
    table = means()
    slope, intercept = np.polyfit(table.index, table["mean"], 1, w=np.sqrt(table["size"]))
    crossing = np.clip((PAPER_MEAN - intercept) / slope, *PILOTS.index)
    return round(round(crossing / GRAIN) * GRAIN, 5)


if __name__ == "__main__":
    print(means(), f"The rate is {chosen_rate()}.", sep="\n")
