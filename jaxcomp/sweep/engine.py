"""One learner's `init`, `train` and `evaluate`, compiled for a chunk of runs across devices."""

import math
from collections import OrderedDict
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxcomp.protocol import Kernel, Keys, Learner, State, has_nan


class Batch(NamedTuple):
    """Runs as they lie on the devices. Run i is in slot `slots[i]`, and other slots are padding."""

    learners: Learner
    seeds: jax.Array
    slots: np.ndarray


def keys(seeds: jax.Array) -> Keys:
    """The streams of a run, from its `[init_seed, order_seed]`."""
    return Keys(*(jax.random.fold_in(jax.random.PRNGKey(seeds[stream]), stream) for stream in range(2)))


def _is_key(leaf: Any) -> bool:
    return jnp.issubdtype(jnp.result_type(leaf), jax.dtypes.prng_key)


def unwrap(tree: Any) -> Any:
    """Plain, strongly typed arrays, which NumPy and Orbax can hold and which survive a resume unchanged."""
    return jax.tree.map(
        lambda x: jax.random.key_data(x) if _is_key(x) else jnp.asarray(x, jnp.result_type(x)), tree
    )


def wrap(tree: Any, like: Any) -> Any:
    """Undo `unwrap`."""
    return jax.tree.map(lambda x, one: jax.random.wrap_key_data(x) if _is_key(one) else x, tree, like)


def state_shapes(learner: Learner) -> State:
    return jax.eval_shape(lambda learner: learner.init(keys(jnp.zeros(2, jnp.uint32))), learner)


def size_in_bytes(shapes: Any) -> int:
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(shapes))


class Engine:
    """Fixed-size programs for up to `runs` runs, so that a shorter chunk compiles nothing new."""

    def __init__(self, learner: Learner, runs: int, kernel: Kernel | None, devices: Sequence[Any]) -> None:
        self.learner, self.runs, self.kernel = learner, runs, kernel
        self.devices = list(devices[:runs])
        each = math.ceil(runs / len(self.devices))
        # An accelerator takes all its runs at once. A core takes a few at a time, to stay in cache.
        self.blocks = math.ceil(each / learner.cpu_batch) if self.devices[0].platform == "cpu" else 1
        self.width = math.ceil(each / self.blocks)
        self.size = len(self.devices) * self.blocks * self.width
        self.sharding = NamedSharding(Mesh(np.array(self.devices), ("runs",)), PartitionSpec("runs"))
        self.like = state_shapes(learner)
        self.shapes = jax.eval_shape(unwrap, self.like)

    def place(
        self, learners: Sequence[Learner], cells: np.ndarray, init_seeds: np.ndarray, order_seeds: np.ndarray
    ) -> Batch:
        """Deal runs out to the devices like cards. Run i has the settings of `learners[cells[i]]`."""
        turn, device = np.divmod(np.arange(len(cells)), len(self.devices))
        slots = device * self.blocks * self.width + turn
        stacked = jax.tree.map(lambda *values: np.array(values)[cells], *learners)
        seeds = np.stack([init_seeds, order_seeds], axis=1).astype(np.uint32)
        return Batch(self.put(stacked, slots), self.put(seeds, slots), slots)

    def put(self, tree: Any, slots: np.ndarray) -> Any:
        source = np.zeros(self.size, int)  # padding repeats the first run
        source[slots] = np.arange(len(slots))
        return jax.device_put(jax.tree.map(lambda leaf: leaf[source], tree), self.sharding)

    def fetch(self, tree: Any, batch: Batch) -> Any:
        return jax.tree.map(lambda leaf: np.asarray(leaf)[batch.slots], tree)

    def init(self, batch: Batch) -> State:
        return self._init(batch.learners, batch.seeds)

    def train(self, batch: Batch, state: State, steps: int) -> State:
        """Advance every run and wait for it. `state` is donated."""
        counts = np.zeros(self.size, np.int32)
        counts[batch.slots] = steps
        return jax.block_until_ready(
            self._train(batch.learners, state, jax.device_put(counts, self.sharding))
        )

    def evaluate(self, batch: Batch, state: State) -> dict[str, np.ndarray]:
        """Each run's metrics. Those of a run whose weights hold a NaN are all NaN."""
        return self.fetch(self._evaluate(batch.learners, state), batch)

    def weights(self, batch: Batch, state: State) -> Any:
        return self.fetch(self._weights(batch.learners, state), batch)

    def needs(self) -> int:
        """Compile, and return the bytes that the hungriest program takes on each device."""
        sizes = [program.memory_analysis() for program in (self._init, self._train, self._evaluate)]
        return max(
            size.argument_size_in_bytes
            + size.output_size_in_bytes
            + size.temp_size_in_bytes
            - size.alias_size_in_bytes
            for size in sizes
        )

    def could_deadlock(self) -> bool:
        """jaxlib's batched LAPACK calls wait for XLA's threads, and CPU devices can take up all of them."""
        programs = self._init, self._train, self._evaluate
        return len(self.devices) > 1 and any('"lapack_' in program.as_text() for program in programs)

    @cached_property
    def _init(self) -> Any:
        def one(learner: Learner, seeds: jax.Array) -> State:
            return unwrap(learner.init(keys(seeds)))

        return self._compile(partial(self._map, one), np.zeros(2, np.uint32))

    @cached_property
    def _train(self) -> Any:
        def one(learner: Learner, state: State, steps: jax.Array) -> State:
            return unwrap(learner.train(wrap(state, self.like), steps))

        def many(learners: Learner, states: State, steps: jax.Array) -> State:
            if self.kernel:
                return unwrap(self.kernel(learners, wrap(states, self.like), steps))
            # One count for a block keeps its loop unbatched, and a block of padding takes no steps.
            return self._map(
                one, learners, states, steps.reshape(self.blocks, -1).max(axis=1), in_axes=(0, 0, None)
            )

        return self._compile(many, self.shapes, np.int32(0), donate=(1,))

    @cached_property
    def _evaluate(self) -> Any:
        def one(learner: Learner, state: State) -> OrderedDict[str, jax.Array]:
            state = wrap(state, self.like)
            metrics, broken = learner.evaluate(state), has_nan(learner.weights(state))
            return OrderedDict(
                (name, jnp.where(broken, jnp.nan, jnp.float32(x))) for name, x in metrics.items()
            )

        return self._compile(partial(self._map, one), self.shapes)

    @cached_property
    def _weights(self) -> Any:
        def one(learner: Learner, state: State) -> Any:
            return unwrap(learner.weights(wrap(state, self.like)))

        return self._compile(jax.vmap(one), self.shapes)

    def _map(self, one: Callable[..., Any], *args: Any, in_axes: tuple[int | None, ...] = (0, 0)) -> Any:
        """Apply `one` to a device's runs, block by block. An argument with axis None has a value a block."""
        if self.width == 1:
            return jax.lax.map(lambda block: one(*block), args)
        split = partial(jax.tree.map, lambda x: x.reshape(self.blocks, self.width, *x.shape[1:]))
        blocks = tuple(arg if axis is None else split(arg) for arg, axis in zip(args, in_axes, strict=True))
        out = jax.lax.map(lambda block: jax.vmap(one, in_axes)(*block), blocks)
        return jax.tree.map(lambda x: x.reshape(self.blocks * self.width, *x.shape[2:]), out)

    def _compile(self, local: Callable[..., Any], *examples: Any, donate: tuple[int, ...] = ()) -> Any:
        """Compile `local(learners, *args)` for every device, given one run's worth of each argument."""

        def batched(x: Any) -> jax.ShapeDtypeStruct:
            return jax.ShapeDtypeStruct((self.size, *np.shape(x)), jnp.result_type(x), sharding=self.sharding)

        spec = self.sharding.spec
        spread = jax.shard_map(local, mesh=self.sharding.mesh, in_specs=spec, out_specs=spec, check_vma=False)
        program = jax.jit(spread, donate_argnums=donate, out_shardings=self.sharding)
        # GPUs default to TF32. A learner that wants it asks for it inside its own methods.
        with jax.default_matmul_precision("float32"):
            return program.lower(*jax.tree.map(batched, (self.learner, *examples))).compile()
