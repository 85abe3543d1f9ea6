"""A whole study: which memory finds a hidden goal best, and does it know where that goal is?"""

import jax
import numpy as np

import jaxcomp


class DarkRoom(jaxcomp.FiniteTask):
    """A square grid in which each step that ends on a hidden goal pays 1."""

    size: int = jaxcomp.static(5, low=2)
    """The number of cells along a side."""
    inner_episodes: int = jaxcomp.static(4, low=1)
    """How many episodes the agent plays with one goal and one memory."""

    def draw(self, key):
        cells = self.size**2
        places = np.stack(np.divmod(np.arange(cells), self.size), axis=1)
        moves = np.array([(0, 0), (-1, 0), (0, 1), (1, 0), (0, -1)])
        reached = np.clip(places[:, None] + moves, 0, self.size - 1) @ (self.size, 1)
        return jaxcomp.Tables(
            steps=10,
            rewards=np.zeros(len(moves)),
            transitions=np.eye(cells)[reached],
            arrival_rewards=np.arange(cells) == jax.random.randint(key, (), 0, cells),
            start=cells // 2,
        )

    def describe(self, tables):
        return {"goal": tables.arrival_rewards.argmax()}


def train():
    runs = jaxcomp.tune(
        DarkRoom,
        "out/room",
        grid={"core": ["gru", "lstm", "none"]},
        sample={"learning_rate": (1e-3, 3e-2, "log")},
        samples=8,
        seeds=5,
        settings={"total_steps": 1_000_000},
    )
    print(runs.groupby(["core", "learning_rate"])["episode_return"].agg(["mean", "sem"]).round(2))


def probe():
    scores = jaxcomp.decode("out/room", "goal")
    starts = scores[scores["time"] % 10 == 0]
    print(starts.groupby(["core", "time"])[["score", "untrained", "chance"]].mean().round(2))


if __name__ == "__main__":
    train()
    probe()
    print(jaxcomp.report("out/room"))
