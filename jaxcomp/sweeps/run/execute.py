"""Running a job from start to end, or to a signal."""

import os
import secrets
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import chain, takewhile
from pathlib import Path

import jax
import numpy as np
from jax.experimental import multihost_utils

from jaxcomp.errors import UsageError
from jaxcomp.support.progress import Progress, say
from jaxcomp.sweeps.plan.plan import Plan, Span, union
from jaxcomp.sweeps.run import devices
from jaxcomp.sweeps.run.engine import Engine
from jaxcomp.sweeps.run.forecast import Subset, schedule
from jaxcomp.sweeps.run.job import Job
from jaxcomp.sweeps.run.keeper import Keeper
from jaxcomp.sweeps.run.observe import require_same_task
from jaxcomp.sweeps.run.watch import Callback, watching
from jaxcomp.sweeps.run.worker import POLL_SECONDS, Worker
from jaxcomp.sweeps.store import checkpoints
from jaxcomp.sweeps.store.claims import Claims
from jaxcomp.sweeps.store.finished import faults
from jaxcomp.sweeps.store.folder import Folder


def execute(
    job: Job,
    stop: threading.Event | None = None,
    callback: Callback | None = None,
    before_writing: Callable[[], object] = lambda: None,
) -> None:
    """Train what the job's folder lacks. Setting `stop`, Ctrl-C and SIGTERM each save the work and end it."""
    stop = stop or threading.Event()
    local = devices.find(job.device)
    plan, groups = job.prepare()
    if job.kernel == "fused":
        for group in groups:
            group.kernel(job.kernel, local[0].platform)  # refuses before anything is written
    shard = [span.shard(*job.shard) for span in plan.spans(job.experiment.seeds)]
    shares = [span.shard(jax.process_index(), jax.process_count()) for span in shard]
    order, free = schedule(groups, shares, local)
    announced: dict[str, int] = {}

    def make_engine(index: int, subset: Subset) -> Engine:
        kernel = groups[index].kernel(job.kernel, local[0].platform)
        engine = groups[index].engine(shares[index].size, kernel, job.chunk, subset)
        path = "the fused kernel" if kernel else "XLA"
        if announced.setdefault(path, index) == index:
            say(f"{plan.experiment}: on {devices.describe(local)}, with {path}")
        return engine

    ready = {}

    def make_ready(index: int, subset: Subset) -> None:
        ready[index, subset] = make_engine(index, subset)

    if Folder(job.out).is_new() and order:
        # A run that cannot fit is refused before the folder is tied to its settings. Compiling every group
        # would take long, so the one with the largest state stands for the rest.
        largest = max(order, key=lambda index: groups[index].state_bytes)
        order.sort(key=lambda index: index != largest)
        side_by_side(make_ready, order[: len(free)], free, threading.Event())
    before_writing()
    folder = job.open(plan)
    _check_hosts(folder.path)
    for share in shares:
        _repair(folder, plan, share)
    total = sum(share.size * groups[share.group].learner.steps for share in shares)
    progress = Progress(plan.experiment, sum(share.size for share in shares), total, unit="updates")
    keeper = Keeper(folder, plan)

    def recount(indices: list[int]) -> None:
        finished = union(folder.spans("results"))
        for index in indices:
            done = shares[index].size - sum(gap.size for gap in shares[index].without(finished))
            progress.reached(index, done, done * groups[index].learner.steps)

    def work(index: int, subset: Subset) -> None:
        if _left(folder, shares[index]):
            if not (engine := ready.pop((index, subset), None)):
                require_same_task(folder, index, groups[index].learner)
                engine = make_engine(index, subset)
            worker = Worker(folder, groups[index], engine, keeper, progress, watch, stop)
            worker.work(shares[index], lambda: recount([index]))

    board = job.out / "tensorboard" if job.tensorboard else None
    watcher = watching(plan, job.experiment.seeds, board, callback, stop)
    with _stop_on_signals(stop), watcher as watch, progress:
        recount(order)
        side_by_side(work, order, free, stop)
        if stop.is_set():
            return
        recount(order)
        # Processes of one distributed program must leave together, or JAX's shutdown times out.
        while jax.process_count() > 1 and any(_left(folder, span) for span in shard) and not stop.is_set():
            time.sleep(POLL_SECONDS)
        keeper.prune()


def side_by_side(
    work: Callable[[int, Subset], None],
    groups: Sequence[int],
    subsets: Sequence[Subset],
    stop: threading.Event,
) -> None:
    """Give each group to the next free subset. A failure sets `stop`, so that the others save their work."""
    waiting, numerics = iter(groups[len(subsets) :]), devices.numerics()
    errors: list[Exception] = []

    def drive(first: int, subset: Subset) -> None:
        try:
            with devices.using(numerics):
                for group in takewhile(lambda _: not stop.is_set(), chain([first], waiting)):
                    work(group, subset)
        except Exception as error:
            errors.append(error)
            stop.set()

    # Daemons, so that a second Ctrl-C need not wait for them.
    starts = list(zip(groups, subsets, strict=False))
    others = [threading.Thread(target=drive, args=start, daemon=True) for start in starts[1:]]
    for thread in others:
        thread.start()
    if starts:
        drive(*starts[0])
    for thread in others:
        thread.join()
    if errors:
        raise errors[0]


def _check_hosts(folder: Path) -> None:
    """Refuse a folder that is not the same on all hosts, since each would wait for the others for ever."""
    if jax.process_count() == 1:
        return
    token = multihost_utils.broadcast_one_to_all(np.int32(secrets.randbits(31)))
    marker = folder / "locks" / f"hosts-{token}"
    if jax.process_index() == 0:
        marker.touch()
    multihost_utils.sync_global_devices("marked")
    seen = multihost_utils.process_allgather(np.array(os.path.lexists(marker)))
    if jax.process_index() == 0:
        marker.unlink()
    if not seen.all():
        raise UsageError(
            f"Process {seen.argmin()} does not see the same {folder} as process 0. "
            "Choose a folder on a file system that all hosts share."
        )


def _left(folder: Folder, share: Span) -> int:
    return sum(gap.size for gap in share.without(folder.spans("results")))


def _repair(folder: Folder, plan: Plan, share: Span) -> None:
    """Set aside damaged and foreign files, so that their runs are redone, and clear up after a kill."""
    weights = folder.entries("weights", share)
    litter = folder.spans("claims") + folder.spans("tmp")
    with closing(Claims(folder, share.group)) as claims:
        for span, table in folder.entries("results", share):
            suspect = any(map(span.overlaps, litter)) or faults(folder, span, weights)
            if suspect and claims.take(span):
                # Asked again under the claim, since another process may have mended it meanwhile.
                if table.exists() and (broken := faults(folder, span, weights)):
                    file, fault = next(iter(broken.items()))
                    say(f"{file} {fault}, and is set aside. Redoing {plan.describe(span)}.")
                    for path in (table, *broken):
                        folder.set_aside(path)
                claims.release(span)
    checkpoints.set_aside_foreign(folder, share)
    checkpoints.prune(folder, share)


@contextmanager
def _stop_on_signals(stop: threading.Event) -> Iterator[None]:
    """Turn the first signal into `stop`, and deliver it after saving. A second Ctrl-C won't wait."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    caught: list[int] = []

    def handle(number: int, frame: object) -> None:
        if caught and number == signal.SIGINT:
            raise KeyboardInterrupt
        caught.append(number)
        stop.set()

    previous = {number: signal.signal(number, handle) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler or signal.SIG_DFL)
    if caught:
        say("Stopped with the work saved. Run the same command to resume.")
        raise KeyboardInterrupt if caught[0] == signal.SIGINT else SystemExit(128 + caught[0])
