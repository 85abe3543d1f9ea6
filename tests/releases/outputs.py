"""What the models of the fixtures' folders give, by the manual's interface alone.

Each outputs.npz holds what these functions gave, as "FOLDER/PART/KEY": under commit 5723a4f for formats 1
and 2, and otherwise under the commit that added it. The parts "resumed" and "resumed-tables" are of seed 1
and of the tables, after that commit had finished them on XLA.
"""

import shutil
import tempfile
from pathlib import Path

import jax
import jax.numpy as jnp
import pandas as pd

import jaxcomp

FIXTURES = Path(__file__).parents[1] / "fixtures"
READERS = "format-1", "lookup-composed-only", "lookup-automaton", "lookup-evolution", "chains"
TRANSLATORS = "machine-tasks-guided", "embeddings"
# For each agent: the size of its observation, and whether it is given its rewards.
AGENTS = {
    "bandit-meta-rl": (14, False),
    "bandit-bounded": (14, False),
    "own": (1, False),
    "ppo": (1, True),
    "sampled": (1, True),
    "continued": (1, True),
    "tabular": (4, True),
    "plain": (2, True),
    "stamped": (1, True),
}
UNTRAINED = "bandit-gp", "references"
NAMES = *READERS, *TRANSLATORS, *AGENTS, *UNTRAINED
CELLS = {"format-1": {"weight_decay": 0.02}, "own": {"weight_decay": 2}}


def unpack(root):
    for release in "first-release", "format-2", "format-3":
        shutil.unpack_archive(FIXTURES / release / "folders.zip", root)
    shutil.copytree(FIXTURES / "format-1", root / "format-1")
    shutil.copy(FIXTURES / "first-release" / "own_task.py", root)
    return root


def outputs(folder, seed):
    """Of the restored model, on fixed inputs."""
    model = jaxcomp.restore(folder, seed, **CELLS.get(folder.name, {}))
    if folder.name in READERS:
        tokens = jnp.array([3, 1, 4, 1, 5, 2, 6, 0])
        return {"logits": jax.jit(lambda: model(jaxcomp.Episode(tokens, jnp.array([-1] * 5 + [0, 1, 0]))))()}
    if folder.name in TRANSLATORS:
        logits, attention = jax.jit(lambda: model(jnp.array([3, 9, 10, 0]), jnp.array([0, 2, 5, 1])))()
        return {"logits": logits, "attention": attention}
    return _play(folder.name, model)


def _play(name, agent):
    size, is_paid = AGENTS[name]

    def play(key):
        own = agent.sample(key) if name == "bandit-bounded" else agent
        memory, actions = own.blank(), []
        for time in range(3):
            observation = jnp.cos(jnp.arange(size) + time)
            paid = (jnp.float32(time % 2), False) if is_paid and time else ()
            memory, action = own.act(jax.random.fold_in(key, time), memory, observation, *paid)
            actions.append(action)
        return jnp.stack(actions)

    return {"actions": jax.jit(jax.vmap(play))(jax.random.split(jax.random.PRNGKey(0), 50))}


def recorded(folder):
    """Actions are coarse, so these add each step's value, policy and hidden state."""
    with tempfile.TemporaryDirectory() as scratch:
        steps = pd.read_parquet(
            jaxcomp.record(folder, Path(scratch) / "steps", episodes=2, seeds=1, hidden=True)
        )
    return dict(steps.filter(regex=r"^(action|reward|value|policy_\d+|hidden_\d+)$").items())


def tables(folder):
    found = {"results": jaxcomp.load(folder), "curves": jaxcomp.load_curves(folder)}
    return {
        f"{kind}.{name}": x for kind, table in found.items() for name, x in table.items() if name != "status"
    }
