import io

import numpy as np
import pandas as pd
import pytest

from jaxcomp.studies.classics import section as classics

NOISE = np.array([-0.01, 0, 0.01])


def study(shift):
    """With a shift of 0 every claim holds, and with 1 none does."""
    size = {"arms": 5, "trials": 10, "total_steps": 10**7}
    stays = {
        "common_rewarded": 0.9,
        "rare_unrewarded": 0.8 - 0.6 * shift,
        "rare_rewarded": 0.5,
        "common_unrewarded": 0.3,
    }
    return {
        "rl2-bandit": pd.DataFrame(size | {"episode_return": 6.65 - shift + NOISE, "regret": 1.7 + NOISE}),
        "wang-bandit": pd.DataFrame({"prior": "easy", "episodes": 100, "regret": 1.5 + shift + NOISE}),
        "wang-bandit-references": pd.concat(
            pd.DataFrame({"prior": prior, "agent": agent, "regret": regret + NOISE})
            for prior, agent, regret in [
                ("easy", "thompson", 2),
                ("easy", "optimal", 0),
                ("hard", "thompson", 9),
            ]
        ).reset_index(drop=True),
        "two-step": pd.DataFrame({f"stay_{name}": x + NOISE * (x > 0.6) for name, x in stays.items()}),
    }


@pytest.mark.parametrize(("shift", "verdict"), [(0, "agrees"), (1, "differs")])
def test_verdicts_follow_the_runs(shift, verdict):
    claims = list(classics.claims(study(shift)))
    assert [(claim.verdict, claim.shortened) for claim in claims] == [
        (verdict, x) for x in (False, True, False)
    ]


def test_the_tables_give_the_gap_to_the_optimum_and_the_figure_draws():
    rl2, wang, figure = classics.items(study(0))
    assert float(rl2.frame["Short of the optimum"][0].split()[0]) == pytest.approx(
        1.7 - (50 / 6 - 6.66), abs=0.006
    )
    assert list(wang.frame) == ["Prior", "thompson", "optimal", "a2c"] and wang.frame["a2c"][1] == ""
    figure.figure.savefig(io.BytesIO(), dpi=30)


def test_the_section_copes_with_no_sweeps(tmp_path):
    found = classics.section(tmp_path)
    assert not found.claims and "None of these" in found.items[0]
