"""One learner's `init`, `train` and `evaluate`, compiled for a chunk of runs across devices."""

import math
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxcomp import loops
from jaxcomp.protocol import Kernel, Learner, State, has_nan
from jaxcomp.support import compiler
from jaxcomp.sweeps.run import devices
from jaxcomp.sweeps.store.state import Arrays, flatten, keys, rebuild, state_shapes, unflatten

# How long a call may go on after a request to stop. To give up an evaluation loses no training.
PATIENCE_SECONDS, EVALUATION_PATIENCE_SECONDS = 20.0, 3.0
_COMPILERS = ThreadPoolExecutor()  # XLA compiles one program while Python traces the next


class Abandoned(Exception):
    """A call was still running long after a request to stop."""


class Batch(NamedTuple):
    """Runs as they lie on the devices. Run i is in slot `slots[i]`, and other slots are padding."""

    learners: Learner
    seeds: jax.Array
    slots: np.ndarray


class Program(NamedTuple):
    compiling: Future[Any]
    sharding: NamedSharding

    @property
    def compiled(self) -> Any:
        return self.compiling.result()

    @property
    def size(self) -> int:
        """The bytes that it takes on each device."""
        size = self.compiled.memory_analysis()
        arrays = size.argument_size_in_bytes + size.output_size_in_bytes - size.alias_size_in_bytes
        return arrays + size.temp_size_in_bytes


def scores(learner: Learner, state: State) -> OrderedDict[str, jax.Array]:
    """A run's metrics. Those of a run whose weights hold a NaN are all NaN."""
    metrics, broken = learner.evaluate(state), has_nan(learner.weights(state))
    return OrderedDict((name, jnp.where(broken, jnp.nan, jnp.float32(x))) for name, x in metrics.items())


def judge(learner: Learner, state: State) -> tuple[OrderedDict[str, jax.Array], dict[str, jax.Array]]:
    """A run's `scores`, and which arrays of its weights hold an infinity."""
    weights = flatten(learner.weights(state))
    return scores(learner, state), {name: jnp.isinf(array).any() for name, array in weights.items()}


def _across(local: Sequence[Any]) -> NamedSharding:
    return NamedSharding(Mesh(np.array(local), ("runs",)), PartitionSpec("runs"))


def _ready(tree: Any, expected: float) -> Any:
    """`jax.block_until_ready`, which would abort the process if Python ended while a thread was in it.

    Each look takes a core from training, so they are frequent only around the `expected` seconds.
    """
    due = time.monotonic() + expected
    for leaf in jax.tree.leaves(tree):
        while not leaf.is_ready():
            left = due - time.monotonic()
            time.sleep(2e-4 + max(left / 8, -left / 30))
    return jax.block_until_ready(tree)  # raises the program's error


def _without_empty_operands(local: Callable[..., Any]) -> Callable[..., Any]:
    """JAX 0.11.2 crashes when `shard_map` takes an empty array. The inner `jit` keeps constants inside."""

    def call(*args: Any) -> Any:
        return jax.jit(local)(*jax.tree.map(lambda x: x if x.size else jnp.zeros(x.shape, x.dtype), args))

    return call


class Engine:
    """Fixed-size programs for up to `runs` runs, so that a shorter chunk compiles nothing new."""

    def __init__(self, learner: Learner, runs: int, kernel: Kernel | None, local: Sequence[Any]) -> None:
        self.learner, self.runs, self.kernel = learner, runs, kernel
        self.devices = list(local[:runs])
        self.stop = threading.Event()  # once it is set, a long call raises `Abandoned`
        self._step_seconds = 0.0  # in the last call of `train`
        each = math.ceil(runs / len(self.devices))
        # An accelerator takes all its runs at once. A core takes a few at a time, to stay in cache.
        self.blocks = math.ceil(each / learner.cpu_batch) if self.devices[0].platform == "cpu" else 1
        self.width = math.ceil(each / self.blocks)
        self.size = len(self.devices) * self.blocks * self.width
        self.sharding = _across(self.devices)
        self.like = state_shapes(learner)
        self.shapes = jax.eval_shape(flatten, self.like)

    def place(
        self, learners: Sequence[Learner], cells: np.ndarray, init_seeds: np.ndarray, order_seeds: np.ndarray
    ) -> Batch:
        """Deal runs out to the devices like cards. Run i has the settings of `learners[cells[i]]`."""
        turn, device = np.divmod(np.arange(len(cells)), len(self.devices))
        slots = device * self.blocks * self.width + turn
        stacked = jax.tree.map(lambda *values: np.array(values), *(learners[cell] for cell in cells))
        seeds = np.stack([init_seeds, order_seeds], axis=1).astype(np.uint32)
        return Batch(self.put(stacked, slots), self.put(seeds, slots), slots)

    def put(self, tree: Any, slots: np.ndarray) -> Any:
        source = np.zeros(self.size, int)  # padding repeats the first run
        source[slots] = np.arange(len(slots))
        return jax.device_put(jax.tree.map(lambda leaf: leaf[source], tree), self.sharding)

    def fetch(self, tree: Any, batch: Batch) -> Any:
        return jax.tree.map(lambda leaf: np.asarray(leaf)[batch.slots], tree)

    def init(self, batch: Batch) -> Arrays:
        return self._call(self._init, batch)

    def train(self, batch: Batch, state: Arrays, steps: int) -> Arrays:
        """Advance every run and wait for it. `state` is donated."""
        counts = np.zeros(self.size, np.int32)
        counts[batch.slots] = steps
        counts = jax.device_put(counts, self.sharding)
        began = time.monotonic()
        state = self._call(self._train, batch, state, counts, expected=min(steps * self._step_seconds, 1))
        self._step_seconds = (time.monotonic() - began) / max(steps, 1)
        return state

    def evaluate(self, batch: Batch, state: Arrays, program: Program | None = None) -> dict[str, np.ndarray]:
        """Each run's metrics, by a program of `judge`. All are NaN once its weights have broken."""
        found = self._call(program or self._evaluate, batch, state, patience=EVALUATION_PATIENCE_SECONDS)
        metrics, infinite = self.fetch(found, batch)
        broken = np.zeros(len(batch.slots), bool)
        if any(map(np.any, infinite.values())):
            # An array that starts with one is meant to hold them, as a mask or a lowest loss so far is.
            for name, first in self.weights(batch, self.init(batch)).items():
                broken |= infinite[name] & ~np.isinf(first).any(axis=tuple(range(1, first.ndim)))
        return {name: np.where(broken, np.nan, values) for name, values in metrics.items()}

    def weights(self, batch: Batch, state: Arrays) -> Arrays:
        return self.apply(self._weights, batch, state)

    def compile(self, function: Callable[..., Any], *examples: Any) -> Program:
        """A program for `apply`, of `function(learner, state, *args)`. `examples` are one run's `args`."""

        def one(learner: Learner, seeds: jax.Array, arrays: Arrays, *args: Any) -> Any:
            return function(learner, rebuild(learner, seeds, arrays), *args)

        # For a learner that does not train, playing is all the work.
        return self._compile(partial(self._map, one), self.shapes, *examples, hasty=self.learner.steps > 0)

    def apply(self, program: Program, batch: Batch, state: Arrays, *args: np.ndarray) -> Any:
        """Each run's result. Each of `args` has a row for each run."""
        return self.fetch(self._call(program, batch, state, *self.put(args, batch.slots)), batch)

    def _call(
        self,
        program: Program,
        batch: Batch,
        *args: Any,
        patience: float = PATIENCE_SECONDS,
        expected: float = 0,
    ) -> Any:
        """Run it in another thread, since nothing interrupts XLA, and this one must answer signals."""
        arguments = jax.device_put((batch.learners, batch.seeds, *args), program.sharding)
        result: Future[Any] = Future()
        compiled, numerics = program.compiled, devices.numerics()

        def run() -> None:
            try:
                with devices.using(numerics):
                    result.set_result(_ready(compiled(*arguments), expected))
            except Exception as error:
                result.set_exception(error)

        threading.Thread(target=run, daemon=True).start()  # an executor's thread would hold up the exit
        deadline = math.inf
        while wait([result], timeout=0.1).not_done:
            if self.stop.is_set():
                deadline = min(deadline, time.monotonic() + patience)
            if time.monotonic() > deadline:
                raise Abandoned
        return jax.device_put(result.result(), self.sharding)

    def needs(self) -> dict[str, int]:
        """Compile, and return the bytes that each of the learner's methods takes on each device."""
        train, evaluate, init = self._train, self._evaluate, self._init  # the slowest to compile comes first
        return {"init": init.size, "train": train.size, "evaluate": evaluate.size}

    @cached_property
    def _init(self) -> Program:
        return self._compile(partial(self._map, lambda learner, seeds: flatten(learner.init(keys(seeds)))))

    @cached_property
    def _train(self) -> Program:
        def one(learner: Learner, seeds: jax.Array, arrays: Arrays, steps: jax.Array) -> Arrays:
            return flatten(learner.train(rebuild(learner, seeds, arrays), steps))

        def many(learners: Learner, seeds: jax.Array, arrays: Arrays, steps: jax.Array) -> Arrays:
            if self.kernel:
                return flatten(self.kernel(learners, unflatten(arrays, self.like), steps))
            # One count for a block keeps its loop unbatched, and a block of padding takes no steps.
            counts = steps.reshape(-1, self.width).max(axis=1)
            return self._map(one, learners, seeds, arrays, counts, in_axes=(0, 0, 0, None))

        hasty = bool(self.kernel) and not isinstance(self.kernel, compiler.Thorough)
        with loops.shaped_for(self.devices[0].platform):
            return self._compile(many, self.shapes, np.int32(0), donate=(2,), hasty=hasty)

    @cached_property
    def _evaluate(self) -> Program:
        return self.compile(judge)

    @cached_property
    def _weights(self) -> Program:
        return self.compile(lambda learner, state: flatten(learner.weights(state)))

    def _map(self, one: Callable[..., Any], *args: Any, in_axes: tuple[int | None, ...] = ()) -> Any:
        """Apply `one` to a device's runs, block by block. An argument with axis None has a value a block."""
        if self.width == 1:
            return jax.lax.map(lambda block: one(*block), args)
        in_axes = in_axes or (0,) * len(args)
        split = partial(jax.tree.map, lambda x: x.reshape(len(x) // self.width, self.width, *x.shape[1:]))
        blocks = tuple(arg if axis is None else split(arg) for arg, axis in zip(args, in_axes, strict=True))
        out = jax.lax.map(lambda block: jax.vmap(one, in_axes)(*block), blocks)
        return jax.tree.map(lambda x: x.reshape(len(x) * self.width, *x.shape[2:]), out)

    def _compile(
        self, local: Callable[..., Any], *examples: Any, donate: tuple[int, ...] = (), hasty: bool = True
    ) -> Program:
        """Compile `local(learners, seeds, *args)` for every device, given `args` for one run."""
        local, arguments = _without_empty_operands(local), (self.learner, np.zeros(2, np.uint32), *examples)

        def lower(sharding: NamedSharding) -> Any:
            def batched(x: Any) -> jax.ShapeDtypeStruct:
                return jax.ShapeDtypeStruct((self.size, *np.shape(x)), jnp.result_type(x), sharding=sharding)

            spec = sharding.spec
            spread = jax.shard_map(local, mesh=sharding.mesh, in_specs=spec, out_specs=spec, check_vma=False)
            program = jax.jit(spread, donate_argnums=donate, out_shardings=sharding)
            # GPUs default to TF32. A learner that wants it asks for it inside its own methods.
            with jax.default_matmul_precision("float32"):
                return program.lower(*jax.tree.map(batched, arguments))

        lowered = lower(sharding := self.sharding)
        if "@lapack_" in lowered.as_text():  # as for Flax's orthogonal initialiser on a CPU
            lowered = lower(sharding := _across(devices.for_lapack(tuple(self.devices))))
        options = compiler.options(hasty and self.devices[0].platform == "cpu")
        return Program(_COMPILERS.submit(lowered.compile, options), sharding)
