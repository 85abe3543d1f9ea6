"""All that is known of older folder formats. They are migrated in memory, and never rewritten.

A folder keeps its own keys, so its columns, its samples and its identity never need to change.

- Format 1 has no digests. Its Orbax folders list their files' sizes, and it names some arrays otherwise.
- Format 2 has no stamps. It does not know its metrics, what its code did, or where it was written.
"""

import functools
import hashlib
import inspect
import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from jaxcomp.errors import UsageError
from jaxcomp.metrics import Metric
from jaxcomp.support.names import resolve
from jaxcomp.sweeps.plan.experiment import Experiment
from jaxcomp.sweeps.plan.plan import FORMAT, Former, Plan

# Where today's default differs: what formats 1 and 2 took by default, or did before the setting existed.
DEFAULTS: dict[str, dict[str, Any]] = {
    "A2C": {"feedback": False, "value_weight": 0.5, "entropy_weight": 0.1, "max_gradient_norm": 40.0},
    "Agent": {"clip_inputs": True},
    "Evolution": {"select_by": "validation_accuracy", "generation_steps": 25_000},
    "GymnaxTask": {"bootstrap": True, "exact_observations": False},
    "PPO": {
        "core": "gru",
        "memory_span": 0,
        "tabular": False,
        "signal": "rewards",
        "optimiser": "adam",
        "learning_rate": 2e-3,
        "anneal_fraction": 1.0,
        "discount": 0.99,
        "gae_lambda": 0.9,
        "value_weight": 0.5,
        "entropy_weight": 0.01,
        "entropy_boost": 1.0,
        "total_steps": 2_000_000,
        "environments": 32,
        "epochs": 4,
        "minibatches": 4,
    },
}
_RL2: dict[str, Any] = {"total_steps": 20_000_000, "environments": 64, "minibatches": 2, "epochs": 1}
_RL2 |= {"value_weight": 20.0, "entropy_weight": 0.15, "gae_lambda": 0.75, "learner.discount": 0.995}
_RL2 |= {"learning_rate": 3e-3, "evaluate_every": 625, "best_by": "episode_return"}
_AGENTS = ["random", "greedy", "thompson", "ucb"]
_BOUNDED: dict[str, Any] = {"episodes": 128_000, "best_by": "-regret_1"}
_PEOPLE = _BOUNDED | {"evaluate_every": 128_000}
_PEOPLE |= {"rule": ["additive", "change-point"], "curriculum": [True, False], "budget": [30, 100, 300, 1000]}
_FEW: dict[str, Any] = {"episodes": 64, "evaluation_episodes": 100, "curriculum": [False], "budget": [100]}
# All that shipped experiments stated then, by scale, where they state otherwise now. A list is a grid's.
STATED: dict[str, dict[str, dict[str, Any]]] = {
    "bandit-bounded": {
        "": _BOUNDED | {"evaluate_every": 16_000, "budget": [10, 30, 100, 300, 1000, 10000]},
        "smoke": {"episodes": 128, "evaluate_every": 64, "evaluation_episodes": 100, "budget": [100]},
        "laptop": {"episodes": 64_000, "evaluate_every": 32_000, "budget": [30, 1000]},
    },
    "people-bounded": {
        "": _PEOPLE,
        "smoke": _FEW | {"rule": ["additive"]},
        "laptop": {"rule": ["additive"], "curriculum": [True], "budget": [100, 300, 1000]},
    },
    "rl2-bandit": {
        "": _RL2,
        "laptop": {"trials": 10, "total_steps": 2_000_000},
        "paper": {"trials": [10, 100]},
    },
    "rl2-bandit-references": {
        "": {"keep_weights": "none", "agent": _AGENTS},
        "laptop": {"trials": 10, "agent": [*_AGENTS, "optimal"]},
        "paper": {"trials": [10, 100]},
    },
}
# What one stated then, and now leaves to the default.
EXPERIMENTS: dict[str, dict[str, dict[str, Any]]] = {"lookup-search": {"Supervised": {"staleness": 40}}}
# By a part of the name.
METRICS = {
    "accuracy": Metric("higher", 0, 1),
    "regret": Metric("lower"),
    "episode_return": Metric("higher"),
    "state_error": Metric("lower", 0),
}
MAIN_METRICS = "episode_return", "regret_1", "validation_accuracy", "heldout_accuracy", "accuracy"

# Settings that have moved or gone, which the command that wrote a folder may name.
RETIRED = {"task.discount": float, "learner.action_mask": str, "member.action_mask": str}
NEVER_BOOTSTRAPPED = "BernoulliBandit-misc", "GaussianBandit-misc"

# PPO and A2C were two programs. Each pattern is of a leaf's name, and is replaced in turn.
STATE = r"^((?:final\.)?state(?:\.members)?)"
IN_NETWORK = r"^(?!.*\.(?:encoder|core|env)\.)(.*)"  # and not in a user's module
PPO_LEAVES = {
    STATE + r"\.updates$": r"\1.step",
    STATE + r"\.cursor\.": r"\1.carried.runner.",
    STATE + r"\.memory\b": r"\1.carried.runner.carry",
    STATE + r"(\.weights)?\.(inputs|returns|batches)\b": r"\1\2.normaliser.\3",
    IN_NETWORK + r"\.(actor|critic)\.hidden\.": r"\1.\2.",
    IN_NETWORK + r"\.actor\.output\.": r"\1.policy.",
    IN_NETWORK + r"\.critic\.output\.": r"\1.value.",
}
A2C_LEAVES = {
    STATE + r"\.episodes$": r"\1.step",
    STATE + r"\.weights\.log_multiplier$": r"\1.carried",
    IN_NETWORK + r"\.lstm\.": r"\1.core.",
    STATE + r"(\.weights)?\.(encoder|core|shared|actor|policy|critic|value|mean|log_sd)\b": r"\1\2.params.\3",
}
# The way back, for a user's leaf that was stored under a digest of its name.
OWN_LEAVES = {
    STATE + r"\.carried\.runner\.carry\b": r"\1.memory",
    STATE + r"\.carried\.runner\.": r"\1.cursor.",
    STATE + r"(\.weights)?\.params\.": r"\1\2.",
}
AGENT_SETTINGS = {"unroll", "value_weight", "entropy_weight", "anneal_fraction", "max_gradient_norm"}


class MergedLeaves(UsageError):
    """Two leaves were stored under one name, so one of them is lost."""


def plan(version: int, stored: dict[str, Any], columns: Callable[[], Sequence[str]]) -> Plan:
    """The plan in a `sweep.json` of any format. `columns` gives those of the folder's results."""
    if version == FORMAT:
        return Plan(**stored)
    del stored["code"]  # digests of files, which cannot tell an edited comment from an edited task
    old = Plan(**stored)
    deciding = old.parts, old.settings, old.grid, old.sampled, old.origin and old.origin["identity"]
    identity = hashlib.sha256(json.dumps(deciding, sort_keys=True).encode()).hexdigest()[:16]
    names = [] if ":" in old.parts["learner"] else [*columns(), old.settings["best_by"].removeprefix("-")]
    metrics = {name: metric for name in names for part, metric in METRICS.items() if part in name}
    main = next((name for name in MAIN_METRICS if name in metrics), "")
    former = Former(version, _defaults(old), {}, _retired(old), _as_it_ran)
    return _one_discount(replace(old, identity=identity, metrics=metrics, main_metric=main, former=former))


def as_begun(experiment: Experiment, old: Plan) -> Experiment:
    """What a user gave, on top of the shipped experiment as it was when the folder began."""
    name, scale, layers = experiment.shipped
    if not (has_unstamped_files(old) and name in STATED):
        return experiment
    typed = {key for layer in experiment.layers[layers:] for key in layer}
    stated = {
        key: x for key, x in (STATED[name][""] | STATED[name].get(scale, {})).items() if key not in typed
    }
    settings, grid = (
        {k: x for k, x in each.items() if k in typed} for each in (experiment.settings, experiment.grid)
    )
    return replace(
        experiment,
        settings={key: x for key, x in stated.items() if not isinstance(x, list)} | settings,
        grid={key: x for key, x in stated.items() if isinstance(x, list)} | grid,
        layers=(tuple(stated), *experiment.layers[layers:]),
    )


def _defaults(old: Plan) -> dict[str, dict[str, Any]]:
    unmasked = {"GymnaxTask": DEFAULTS["GymnaxTask"] | {"action_mask": ""}}  # only PPO obeyed a mask
    return DEFAULTS | EXPERIMENTS.get(old.experiment, {}) | ({} if _agent(old) == "ppo" else unmasked)


def _retired(old: Plan) -> dict[str, tuple[str, type]]:
    stored = old.settings | old.grid | old.sampled
    keys = {full: full if full in stored else full.partition(".")[2] for full in RETIRED}
    return {full: (key, RETIRED[full]) for full, key in keys.items() if key in stored}


def _as_it_ran(part: Any) -> Any:
    """A learner or a task, with the values that were in effect where the recorded ones were not."""
    ours = {cls.__name__ for cls in type(part).__mro__ if cls.__module__.startswith("jaxcomp.")}
    if "PPO" in ours:
        part = _first_ppo(part.__class__)(**vars(part))
    if "Agent" in ours:
        return part.replace(weight_decay=part.weight_decay + _own_decay(part.optimiser))
    if "GymnaxTask" in ours and part.environment in NEVER_BOOTSTRAPPED:
        return part.replace(bootstrap=False)
    return part


class _Unscaled:
    """A task whose rewards reach the loss as they are. Its observations stay the same."""

    def __init__(self, task: Any) -> None:
        self.task = task

    def __getattr__(self, name: str) -> Any:
        return (lambda reward: reward) if name == "scale" else getattr(self.task, name)


@functools.cache
def _first_ppo(ppo: Any) -> type:
    """PPO ignored a task's `scale`, standardised any advantages, and had a curve's points closer together."""

    def collector(self: Any) -> Any:
        scaled = ppo.collector.fget(self)
        return replace(scaled, task=_Unscaled(scaled.task))

    members = {
        "collector": property(collector),
        "guarded": lambda self, normaliser, *as_they_are: as_they_are,
        "fewest_steps_between_points": 10,
    }
    return type(ppo.__name__, (ppo,), members | {"__module__": ppo.__module__})


def _own_decay(optimiser: str) -> float:
    """An optimiser such as `adamw` added its default weight decay to the recorded one."""
    make = resolve("optimiser", optimiser if ":" in optimiser else f"optax:{optimiser}")
    default = getattr(inspect.signature(make).parameters.get("weight_decay"), "default", None)
    return default if isinstance(default, float) else 0.0


def _one_discount(old: Plan) -> Plan:
    """Every task had a discount, which A2C used unless it had one of its own."""
    unset = [role for role in old.parts if old.settings.get(f"{role}.discount", 0) is None]  # a subclass too
    role = next(
        (role for role, name in old.parts.items() if name in ("a2c", "bounded-a2c") or role in unset), None
    )
    own, stored = f"{role}.discount", old.settings | old.grid | old.sampled
    if not role or stored.get(own) is not None:
        return old
    key = "task.discount" if "task.discount" in stored else "discount"
    defaults = old.former.defaults | {"A2C": DEFAULTS["A2C"] | {"discount": old.settings.get(key)}}
    return replace(
        old,
        settings={name: value for name, value in old.settings.items() if name != own},
        former=old.former._replace(defaults=defaults, keys=old.former.keys | {own: key}),
    )


def _agent(plan: Plan) -> str:
    """Which of "ppo" and "a2c" it trains, if either. Only the settings tell, for a subclass or a member."""
    names = {key.rpartition(".")[2] for key in plan.settings | plan.grid | plan.sampled}
    if AGENT_SETTINGS | {"head_size", "total_steps", "action_mask"} <= names:
        return "ppo"
    return "a2c" if AGENT_SETTINGS | {"episodes", "batch_size"} <= names else ""


def _renamed(stored: dict[str, Any], patterns: dict[str, str]) -> dict[str, Any]:
    for old, new in patterns.items():
        stored = {re.sub(old, new, name): array for name, array in stored.items()}
    return stored


def _states(stored: dict[str, Any]) -> list[str]:
    """The prefix of each whole state of an agent."""
    return [found[1] for name in stored if (found := re.match(STATE + r"\.training_key$", name))]


def _ppo_arrays(plan: Plan, stored: dict[str, Any]) -> dict[str, Any]:
    stored = _renamed(stored, PPO_LEAVES)
    for moments in [
        x.removesuffix(".variance") for x in stored if re.search(r"normaliser\.\w+\.variance$", x)
    ]:
        sd, size = np.sqrt(stored.pop(f"{moments}.variance")), np.abs(stored[f"{moments}.mean"])
        if moments.endswith("inputs"):  # one that varied this little was made 0, as a vast deviation makes it
            sd = np.where((sd > 0) & (sd <= 1e-5 * size + 3e-18), 1000 * size, sd)
        stored[f"{moments}.sd"] = sd
    for state in _states(stored):
        zeros = np.zeros_like(stored[f"{state}.step"], np.float32)
        update_size = plan.settings.get("environments", 0) * plan.settings.get("unroll", 0)
        stored |= {f"{state}.carried.update_size": zeros + update_size, f"{state}.carried.surplus": zeros}
    return stored


def _a2c_arrays(stored: dict[str, Any]) -> dict[str, Any]:
    stored = _renamed(stored, A2C_LEAVES)
    for state in _states(stored):
        for name in "entropy", "value_loss", "explained_variance", "gradient_norm":
            stored[f"{state}.diagnostics.{name}"] = np.full_like(stored[f"{state}.step"], np.nan, np.float32)
    return stored


def arrays(plan: Plan, stored: dict[str, Any]) -> dict[str, Any]:
    """The arrays of unstamped weights or of an unstamped checkpoint, as today's learners keep them."""
    for state in "state", "final.state":
        if plan.parts["learner"] == "evolution" and f"{state}.step" in stored:  # it has chosen no member yet
            stored[f"{state}.fittest"] = np.full_like(stored[f"{state}.step"], -1)
    if agent := _agent(plan):
        return _ppo_arrays(plan, stored) if agent == "ppo" else _a2c_arrays(stored)
    return stored


def array_named(stored: Mapping[str, Any], readable: str, uses: int) -> Any:
    """The array with this readable name, which has `uses` in its tree, if it is not under today's name.

    Format 1 used readable names alone. Format 2 stored one that is not plain under its digest and its place
    in the tree, and an agent's leaves have changed both since.
    """
    if readable in stored and uses > 1:
        raise MergedLeaves(f"format 1 saved two of its arrays as one, '{readable}'")
    names = readable, *(re.sub(new, old, readable) for new, old in OWN_LEAVES.items())
    ends = tuple(f"-{hashlib.sha256(ascii(name).encode()).hexdigest()[:8]}" for name in names)
    found = [array for name, array in stored.items() if name == readable or name.endswith(ends)]
    return found[0] if len(found) == 1 else None


def has_its_sizes(folder: Path) -> bool:
    """Whether an Orbax folder without digests is as whole as format 1 can tell."""
    sizes = json.loads((folder / "sizes.json").read_bytes())
    return all((folder / name).stat().st_size == size for name, size in sizes.items())


def has_unstamped_files(plan: Plan) -> bool:
    return plan.former.format < FORMAT


def kept_the_worst(plan: Plan) -> bool:
    """Whether `best_by` put the highest first where lower is better. Those weights must stay all the same."""
    return has_unstamped_files(plan) and plan.metric(plan.settings["best_by"]).better == "lower"


def places(folder: Path, path: Path) -> Iterator[Path]:
    """Where `path` may lie if it has moved with a folder that does not know where it was written."""
    owner = folder.stat().st_uid
    for above in folder, *folder.parents:
        if above.stat().st_uid == owner:  # code in a stranger's folder is not this project's
            yield from (above.joinpath(*path.parts[first:]) for first in range(1, len(path.parts) + 1))
