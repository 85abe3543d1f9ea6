"""Running a job from start to end, or to a signal."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import lru_cache

import jax

from jaxcomp.sweeps import checkpoints
from jaxcomp.sweeps.claims import Claims
from jaxcomp.sweeps.engine import Engine
from jaxcomp.sweeps.job import Job
from jaxcomp.sweeps.plan import Plan, Span, union
from jaxcomp.sweeps.progress import Progress, say
from jaxcomp.sweeps.results import damaged_files
from jaxcomp.sweeps.store import Folder
from jaxcomp.sweeps.weights import Keeper
from jaxcomp.sweeps.worker import POLL_SECONDS, Worker


def execute(job: Job, stop: threading.Event | None = None) -> None:
    """Train what the job's folder lacks. Setting `stop`, Ctrl-C and SIGTERM each save the work and end it."""
    stop = stop or threading.Event()
    plan, groups = job.prepare()
    if job.kernel == "fused":
        for group in groups:
            group.kernel(job.kernel)  # refuses before anything is written
    shard = [span.shard(*job.shard) for span in plan.spans(job.experiment.seeds)]
    shares = [span.shard(jax.process_index(), jax.process_count()) for span in shard]

    @lru_cache(maxsize=1)
    def engine(index: int) -> Engine:
        return groups[index].engine(shares[index].size, groups[index].kernel(job.kernel), job.chunk)

    if Folder(job.out).is_new():
        # A run that cannot fit is refused before the folder is tied to its settings. Compiling every group
        # would take long, so the one with the largest state stands for the rest.
        largest = max(groups, key=lambda group: group.state_bytes)
        if shares[largest.index].size:
            engine(largest.index)
    folder = job.open(plan)
    for share in shares:
        _repair(folder, plan, share)
    steps = [group.learner.steps for group in groups]
    total = sum(share.size * steps[share.group] for share in shares)
    progress = Progress(plan.experiment, sum(share.size for share in shares), total)

    def recount() -> None:
        finished = union(folder.spans("results"))
        done = [share.size - sum(gap.size for gap in share.without(finished)) for share in shares]
        progress.reached(sum(done), sum(runs * length for runs, length in zip(done, steps, strict=True)))

    keeper = Keeper(folder, plan)
    with _stop_on_signals(stop), progress:
        recount()
        for group, share in zip(groups, shares, strict=True):
            if _left(folder, share) and not stop.is_set():
                Worker(folder, group, engine(group.index), keeper, progress, stop).work(share, recount)
        if stop.is_set():
            return
        recount()
        # Processes of one distributed program must leave together, or JAX's shutdown times out.
        while jax.process_count() > 1 and any(_left(folder, span) for span in shard) and not stop.is_set():
            time.sleep(POLL_SECONDS)
        keeper.prune()


def _left(folder: Folder, share: Span) -> int:
    return sum(gap.size for gap in share.without(folder.spans("results")))


def _repair(folder: Folder, plan: Plan, share: Span) -> None:
    """Set aside damaged results, so that their runs count as missing, and clear up after a kill."""
    weights = folder.entries("weights", share)
    litter = folder.spans("claims") + folder.spans("tmp")
    with closing(Claims(folder, share.group)) as claims:
        for span, table in folder.entries("results", share):
            suspect = any(map(span.overlaps, litter)) or damaged_files(folder, span, weights)
            if suspect and claims.take(span):
                # Asked again under the claim, since another process may have mended it meanwhile.
                if table.exists() and (broken := damaged_files(folder, span, weights)):
                    say(f"{broken[0]} is damaged. Redoing {plan.describe(span)}.")
                    for path in (table, *broken):
                        folder.set_aside(path)
                claims.release(span)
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
