"""`make gpu-check`: everything that needs a card. Correctness first, then speed beside plain Flax `vmap`."""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from unittest import mock

import jax
import numpy as np

from jaxcomp.bench import harness
from jaxcomp.bench.bandit import cases as bandit
from jaxcomp.bench.lookup import cases as lookup
from jaxcomp.errors import KernelUnavailable
from jaxcomp.kernels import build, cuda
from jaxcomp.learners.supervised import fused, gpu
from jaxcomp.learners.supervised.learner import Supervised
from jaxcomp.reports import stats
from jaxcomp.sweeps import devices
from jaxcomp.sweeps.engine import Engine

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))
import cuda_shim
from cuda_shim.compare import assert_matches_flax

SEARCH = 50_000 * 2_000_000  # episodes in the paper's search
LAST_START = time.monotonic() + 390  # no timing starts later, so that the whole takes under 8 minutes
STALE = {"feedback": "own", "staleness": 40}  # as in lookup-search


def matches_flax(learner: Supervised) -> str:
    short = learner.replace(task=learner.task.replace(atomic_episodes=10, mixed_episodes=10))
    error = assert_matches_flax(gpu.load(short, jax.local_devices()), short)
    return f"largest difference in a weight {error:.1e}"


def with_less_shared_memory(learner: Supervised, kib: int) -> str:
    with mock.patch.dict(cuda.SHARED_KIB, dict.fromkeys(cuda.SHARED_KIB, kib)):
        return matches_flax(learner.replace(stop_at_error=True, staleness=3, weight_decay=0.1))


def repeats_exactly(learner: Supervised, runs: int, episodes: int) -> str:
    """A race on the card would make copies of one run differ."""
    engine = Engine(learner, runs, learner.fused("gpu", True), jax.local_devices())
    batch = engine.place([learner], *np.zeros((3, runs), int))
    whole = engine.fetch(engine.train(batch, engine.init(batch), episodes), batch)
    cut = engine.fetch(engine.train(batch, engine.train(batch, engine.init(batch), 1), episodes - 1), batch)
    for one, other in zip(jax.tree.leaves(whole), jax.tree.leaves(cut), strict=True):
        assert (one == one[0]).all(), "copies of one run differ, or hold NaN"
        assert (one == other).all(), "the result depends on how training is cut into calls"
    return f"{runs} copies of a run agree bit for bit after {episodes:,} episodes"


def sanitize(learner: Supervised, rehearsal: bool) -> str:
    beside_nvcc = Path(shutil.which(cuda.compiler()[0]) or "").resolve().parent
    tool = shutil.which("compute-sanitizer") or shutil.which("compute-sanitizer", path=beside_nvcc)
    if not (tool or rehearsal):
        return "skipped, as it is not installed"
    capability = 90 if rehearsal else gpu.capability(jax.local_devices())
    with tempfile.TemporaryDirectory() as folder:
        program = f"{folder}/drive"
        command = cuda.command(fused.constants(learner), capability)
        build.run(
            *command, "-lineinfo", f"-I{build.SOURCES}", "-x", "cu", str(cuda_shim.DRIVER), "-o", program
        )
        if rehearsal:
            return "skipped, as it needs a card; its program was built"
        for name in "memcheck", "racecheck", "synccheck":
            done = subprocess.run(
                [str(tool), "--tool", name, "--error-exitcode", "1", program],
                capture_output=True,
                text=True,
                timeout=60,
            )
            if "Device not supported" in done.stdout:
                return "skipped, as it does not support this device"
            assert not done.returncode, f"{name}:\n{(done.stdout + done.stderr)[:3000]}"
    return "memcheck, racecheck and synccheck found nothing"


def passes(title: str, check: Callable[[], str]) -> bool:
    try:
        print(f"{title}: {check()}", flush=True)
    except (
        AssertionError,
        KernelUnavailable,
        jax.errors.JaxRuntimeError,
        subprocess.TimeoutExpired,
    ) as error:
        print(f"{title}: FAILED: {error}", flush=True)
        return False
    return True


def measure(case: harness.Case, runs: int, seconds: float) -> list[harness.Timing]:
    if time.monotonic() > LAST_START:
        print(f"No row for {case.label} with {runs} runs: out of time", file=sys.stderr)
        return []
    try:
        return harness.measure([case._replace(runs=(runs,), flop=0)], seconds)
    except jax.errors.JaxRuntimeError as error:
        if not devices.is_out_of_memory(error):
            raise
        print(f"No row for {case.label} with {runs} runs: out of memory", file=sys.stderr)
        return []


def fastest(timings: Sequence[harness.Timing]) -> list[harness.Timing]:
    """Each label's best chunk size."""
    return list({row.label: row for row in sorted(timings, key=lambda row: np.mean(row.rates))}.values())


def table(title: str, timings: Sequence[harness.Timing]) -> str:
    """Every chunk size, beside the baseline at its best."""
    best = fastest(timings)
    rows = sorted(row if row in best else row._replace(baseline="") for row in timings)
    return f"\n{title}\n\n{harness.table(jax.local_devices()[0].device_kind, rows)}"


def projection(timings: Sequence[harness.Timing]) -> str:
    plain = next((np.mean(row.rates) for row in fastest(timings) if row.baseline), np.nan)
    lines = [
        "\nThe paper's search, projected from mixed episodes, which are longer than its average\n",
        "| Trainer | Runs | Episodes/s | × Flax | Hours | 95% interval |",
        "|---|--:|--:|--:|--:|--:|",
    ]
    for row in fastest(timings):
        rate = stats.mean(row.rates)
        hours, least, most = (
            SEARCH / 3600 / x if x > 0 else np.inf for x in (rate.value, rate.high, rate.low)
        )
        lines.append(
            f"| {row.label} | {row.runs} | {rate.value:,.0f} | {rate.value / plain:.3g} | {hours:,.2f} "
            f"| {least:,.2f} to {most:,.2f} |"
        )
    return "\n".join(lines)


def rehearse() -> None:
    """Put the emulated kernel in the card's place, and tiny networks in the papers'."""
    print("REHEARSAL on the CPU with the emulated kernel and tiny networks. The speeds mean nothing.")
    jax.config.update("jax_platforms", "cpu")
    gpu.load = cuda_shim.load
    Supervised.fused = lambda learner, platform, requested: gpu.gpu_kernel(learner, requested)
    lookup.LEARNER = lookup.LEARNER.replace(hidden_size=6, sigmoid_size=3)
    bandit.LEARNER = bandit.LEARNER.replace(hidden_size=4)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rehearse", action="store_true", help="run this script on the CPU, with tiny sizes")
    rehearsal = parser.parse_args().rehearse
    # One card, so that all rows compare like with like, with room on it for compute-sanitizer.
    os.environ["CUDA_VISIBLE_DEVICES"] = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    if rehearsal:
        rehearse()
    elif jax.default_backend() != "gpu":
        print(
            "JAX finds no GPU. This check needs an NVIDIA card and JAX's CUDA build (pip install '.[cuda]'). "
            "Without one, run `make cuda-check`, or this script with --rehearse.",
            file=sys.stderr,
        )
        return 2
    print(f"JAX {jax.__version__} on {jax.local_devices()[0].device_kind}\n", flush=True)

    learner, search = lookup.LEARNER, lookup.LEARNER.replace(**STALE)
    kib, runs, episodes = (8, 2, 3) if rehearsal else (64, 512, 10_000)
    checks = {
        "Flax and Optax, default settings": partial(matches_flax, learner),
        "Flax and Optax, lookup-search": partial(matches_flax, search),
        "Flax and Optax, moments in global memory": partial(with_less_shared_memory, learner, kib),
        "Self-check and repeatability": partial(repeats_exactly, search, runs, episodes),
        "compute-sanitizer": partial(sanitize, search, rehearsal),
    }
    failed = [title for title, check in checks.items() if not passes(title, check)]

    chunks, seconds = ((2, 1), 0.2) if rehearsal else ((4096, 1024, 16_384, 256), 2.0)
    timings: dict[object, list[harness.Timing]] = {lookup: [], bandit: []}
    for chunk in chunks:  # the likeliest best comes first, in case time runs out
        for study, rows in timings.items():
            for case in study.cases("accelerator"):
                rows += measure(case, chunk, seconds)
    for study, rows in timings.items():
        print(table(study.TITLE, rows))
    print(projection(timings[lookup]))
    if failed:
        print(f"\ngpu-check FAILED, so do not trust the kernel's rows: {'; '.join(failed)}.", file=sys.stderr)
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
