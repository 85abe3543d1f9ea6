"""Compile each learner's XLA path for an H100 without a card, and count its launches and host waits."""

import argparse
import math
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import hlo
import jax
import jaxlib
from jax.experimental import topologies

from jaxcomp import loops
from jaxcomp.sweeps.plan.experiment import Experiment
from jaxcomp.sweeps.plan.schema import Schema
from jaxcomp.sweeps.run import devices
from jaxcomp.sweeps.run.engine import Engine

HERE = Path(__file__).resolve().parent
TOOLKIT = "13.0.88"  # XLA needs its ptxas and libdevice
UPDATES_A_WAIT, LAUNCHES_A_WAIT = 32, 2000  # at least one of the two


class Case(NamedTuple):
    experiment: str
    settings: dict[str, Any]
    most_launches: float = math.inf
    runs: int = 1024
    has_rounds: bool = True


CASES = {  # the slowest to compile come first
    **{f"finite-{runs}": Case("rl2-bandit", {}, runs=runs, has_rounds=False) for runs in (8, 256, 4096)},
    **{f"ppo-{runs}": Case("gymnax-ppo", {}, runs=runs, has_rounds=False) for runs in (8, 256, 4096)},
    "a2c": Case("bandit-meta-rl", {}, 250),
    "lookup-search": Case("lookup-search", {}, 125),
    "lookup-haystack": Case("lookup-haystack", {}, 125),
    "batches": Case("lookup-haystack", {"batch_size": 8, "bits": 1, "feedback": "teacher"}),
}


def install_compiler() -> Path:
    """A folder with JAX's CUDA plugin, without the gigabytes of libraries that only a card needs."""
    folder = HERE.parent / "build" / f"xla-cuda-{jaxlib.__version__}-{TOOLKIT}-{sys.implementation.cache_tag}"
    if not folder.is_dir():
        wheels = [f"jax-cuda13-{name}=={jaxlib.__version__}" for name in ("pjrt", "plugin")]
        wheels += [f"nvidia-{name}=={TOOLKIT}" for name in ("cuda-nvcc", "nvvm")]
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--disable-pip-version-check", "--no-deps"]
        folder.parent.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            if subprocess.run([*pip, "--target", f"{scratch}/all", *wheels]).returncode:
                sys.exit("Cannot install JAX's CUDA plugin. This check needs Linux and a package index.")
            Path(scratch, "all").rename(folder)
    return folder


def h100() -> list[Any]:
    """A device that can be compiled for, but cannot run anything. Call this before JAX starts."""
    folder = install_compiler()
    sys.path.insert(0, str(folder))
    # Autotuning would need the card.
    os.environ["XLA_FLAGS"] = f'--xla_gpu_cuda_data_dir="{folder}/nvidia/cu13" --xla_gpu_autotune_level=0'
    jax.config.update("jax_platforms", "cpu")
    card = (HERE / "h100.txtpb").read_text()
    return topologies.get_topology_desc("h100", "cuda", target_config=card, topology="1x1x1").devices


def compiled(card: list[Any], case: Case) -> tuple[hlo.Program, int]:
    """The program that trains, and the bytes that it holds."""
    experiment = Experiment.read(case.experiment)
    learner = Schema(experiment.parts).build({**experiment.settings, **case.settings})
    program = Engine(learner, case.runs, None, card)._train
    return hlo.parse(program.compiled.as_text()), program.size


def judge(program: hlo.Program, case: Case) -> tuple[hlo.Cost, list[str]]:
    """The cost of an update, in a whole round if `loops.repeat` makes any, and what is wrong with it."""
    nested = list(hlo.nested_loops(program))
    rounds = [(hlo.cost(program, body), loop) for body, loop in nested if loop.turns == loops.ROUND]
    rests = [hlo.arithmetic(program, loop.calls[0]) for _, loop in nested if loop.turns is None]
    if case.has_rounds and not rounds:
        return hlo.Cost(math.nan, math.nan), [f"no loop of {loops.ROUND} updates"]
    if case.has_rounds:
        (whole, loop), updates = max(rounds), loops.ROUND
    else:
        (whole, loop), updates = max((hlo.cost(program, x.calls[0]), x) for x in hlo.open_loops(program)), 1
    cost = hlo.Cost(whole.launches / updates, (whole.waits + 1) / updates)
    faults = {
        f"over {case.most_launches} launches": cost.launches > case.most_launches,
        "too many waits": cost.waits > max(1 / UPDATES_A_WAIT, cost.launches / LAUNCHES_A_WAIT),
        "an update after the last round may round otherwise": case.has_rounds
        and hlo.arithmetic(program, loop.calls[0]) not in rests,
    }
    return cost, [fault for fault, found in faults.items() if found]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", action="append", choices=CASES, help="one case; may be repeated")
    cases = {name: CASES[name] for name in parser.parse_args().only or CASES}
    card, failed = h100(), False
    print(f"One update, compiled for an H100 by JAX {jax.__version__}. Nothing is run.\n")
    print("| Case | Runs | Launches | Updates a wait | Memory, MB | |\n|---|--:|--:|--:|--:|---|", flush=True)
    with ThreadPoolExecutor(devices.cores()) as pool:
        programs = pool.map(partial(compiled, card), cases.values())
        for (name, case), (program, size) in zip(cases.items(), programs, strict=True):
            cost, faults = judge(program, case)
            verdict = f"FAILED: {'; '.join(faults)}" if faults else "ok"
            figures = f"{case.runs:,} | {cost.launches:,.1f} | {1 / cost.waits:.3g} | {size / 1e6:,.0f}"
            print(f"| {name} | {figures} | {verdict} |", flush=True)
            failed |= bool(faults)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
