"""The agents that people are compared with, each as a policy over a person's history."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from jaxcomp.errors import UsageError
from jaxcomp.studies.bandits.bounded import NoisyNetwork
from jaxcomp.studies.bandits.gp.learner import GP
from jaxcomp.studies.bandits.people.reading import TRIALS
from jaxcomp.studies.bandits.pool.files import ARMS
from jaxcomp.studies.bandits.pool.task import BanditPool
from jaxcomp.sweeps.read.results import load
from jaxcomp.sweeps.read.weights import restore
from jaxcomp.sweeps.store.folder import Folder
from jaxcomp.tasks.bandit import Bandit
from jaxcomp.tasks.bandit_env import CompositionalBandit

REGRETS = [f"regret_{trial + 1}" for trial in range(TRIALS)]
BUILT_IN: dict[str, dict[str, Any]] = {
    "gp": {},
    "gp-ucb": {"policy": "ucb"},
    "gp-thompson": {"policy": "thompson"},
    "rbf": {"agent": "rbf"},
    "mean-tracker": {"agent": "mean-tracker"},
    "random": {"agent": "random"},
}
BUILT_IN_RUNS, BUILT_IN_EPISODES = 5, 400
WEIGHT_DRAWS = 16
REWARD_SETTINGS = ("noise", "max_slope", "min_intercept", "max_intercept", "max_amplitude")


class Histories(NamedTuple):
    """Tasks as they were played: `cues` is [tasks], the others [tasks, trials]."""

    cues: Any
    choices: Any
    rewards: Any


class Variant(NamedTuple):
    """One setting of an agent in one rule and condition.

    `policy` gives the probability [tasks, trials, arms] of each choice, given only the trials before it.
    `regret` gives [runs, trials] for the final sub-task when the agent plays by itself.
    """

    settings: dict[str, Any]
    policy: Callable[[Histories], Any]
    regret: Callable[[], Any]

    @property
    def label(self) -> str:
        return " ".join(f"{key}={value}".removesuffix(".0") for key, value in self.settings.items())

    @property
    def budget(self) -> float:
        """NaN unless that is all that sets this variant apart."""
        return self.settings["budget"] if list(self.settings) == ["budget"] else np.nan


@jax.jit
def _gp_policy(gp: GP, histories: Histories) -> jax.Array:
    return jax.vmap(gp.probabilities)(*histories)


@jax.jit
def _gp_regret(gp: GP) -> jax.Array:
    gp = gp.replace(task=gp.task.replace(evaluation_episodes=BUILT_IN_EPISODES))
    metrics = jax.lax.map(gp.evaluate, jax.random.split(jax.random.PRNGKey(0), BUILT_IN_RUNS))
    return jnp.stack([metrics[name] for name in REGRETS], 1)


def built_in(task: Bandit) -> dict[str, list[Variant]]:
    """The agents that need no training, with priors matched to `task`."""
    gps = {name: GP(task=task, **settings) for name, settings in BUILT_IN.items()}
    return {name: [Variant({}, partial(_gp_policy, gp), partial(_gp_regret, gp))] for name, gp in gps.items()}


@jax.jit
def _network_policy(networks: Any, observations: jax.Array) -> jax.Array:
    """The mean policy of a stack of networks."""
    with jax.default_matmul_precision("float32"):  # as in training; GPUs default to TF32
        logits = jax.lax.map(lambda network: jax.vmap(network)(observations)[0], networks)
    return jax.nn.softmax(logits).mean(0)


def _policy(model: Any, env: CompositionalBandit, histories: Histories, seed: int) -> jax.Array:
    if isinstance(model, GP):
        return _gp_policy(model, histories)
    if isinstance(model, NoisyNetwork):
        networks = jax.vmap(model.sample)(jax.random.split(jax.random.PRNGKey(seed), WEIGHT_DRAWS))
    else:
        networks = jax.tree.map(lambda weights: weights[None], model)
    return _network_policy(networks, jax.vmap(env.observations)(*histories))


class TrainedAgent:
    """A folder of trained agents. Grid keys beyond the rule and the condition are its variants."""

    def __init__(self, folder: Path, functions: Path | None = None) -> None:
        plan = Folder(folder).plan()
        self.folder, self.name = folder, folder.resolve().name.removeprefix("people-")
        self.task, self.keys = plan.parts.get("task"), [key for key in plan.keys if key not in plan.sampled]
        # The pool may have moved since the training.
        self.overrides = {"functions": functions} if functions and "functions" in plan.settings else {}
        shared = {key: value for key, value in plan.settings.items() if key not in plan.keys}
        self.runs = runs = load(folder).assign(**shared)
        is_bandit = self.task in ("bandit", "bandit-pool")
        if not (is_bandit and (runs.arms == ARMS).all() and (runs.trials == TRIALS).all()):
            raise UsageError(
                f"{folder} did not play people's bandit of {ARMS} arms and {TRIALS} trials. "
                "Give --agents a sweep such as people-meta-rl."
            )

    def played(self, task: Bandit) -> bool:
        """Whether every run's rewards came as those of `task` do."""
        is_same_kind = (self.task == "bandit-pool") == isinstance(task, BanditPool)
        return is_same_kind and all(
            np.allclose(self.runs[key], getattr(task, key)) for key in REWARD_SETTINGS
        )

    def variants(self, rule: str, curriculum: bool) -> list[Variant]:
        runs = self.runs[(self.runs.rule == rule) & (self.runs.curriculum == curriculum)]
        keys = [key for key in self.keys if key not in ("rule", "curriculum")]
        env = CompositionalBandit(rule, curriculum)
        variants = []
        for _, group in runs.groupby(["rule", *keys]):
            settings = {key: group[key].tolist()[0] for key in keys}
            variants.append(Variant(settings, partial(self._policy, group, env), group[REGRETS].to_numpy))
        return variants

    def _policy(self, runs: pd.DataFrame, env: CompositionalBandit, histories: Histories) -> np.ndarray:
        """Seeds are averaged, so that an agent gains nothing from having more. A diverged one guesses."""
        policies = np.full((len(runs), *histories.choices.shape, ARMS), 1 / ARMS)
        for index, run in enumerate(runs[runs.status == "ok"][["seed", *self.keys]].to_dict("records")):
            model = restore(self.folder, **(run | self.overrides))
            policies[index] = _policy(model, env, histories, run["seed"])
        return policies.mean(0)


def read_sweeps(folders: Sequence[Path], functions: Path | None) -> list[TrainedAgent]:
    sweeps = [TrainedAgent(folder, functions) for folder in folders]
    names = {*BUILT_IN, "people"}
    for sweep in sweeps:
        if sweep.name in names:
            raise UsageError(f"Two agents are named {sweep.name!r}. Rename the folder {sweep.folder}.")
        names.add(sweep.name)
    return sweeps
