"""Drive the fused kernel for `A2C`: JAX draws all that can happen in each episode, and the kernel plays.

It takes these arguments, for R runs, P parameters, blocks of B updates, E = B * BATCH episodes, T steps,
S states and A actions. The first four are updated in place.

    weights, mean, square  float32[R, P]                    as `ravel_pytree` lays them out; Adam's moments
    diagnostics            float32[R, 4]                    of the run's last update, sorted by name
    observations           float32[R, E, T, S, OBSERVED]    these four are each episode's `Outcomes`
    rewards, successors    float32 and int32[R, E, T, S, A]
    start                  int32[R, E]
    gumbels                float32[R, E, T, A]              added to the logits, to draw the action
    settings               float32[R, B, 8]                 `adam_rates`, and then as in `_settings`
    sizes                  int32[R, B]                      the episodes of each update: the last may be short
    counts                 int32[R]                         how many of the block's updates to make
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import optax

from jaxcomp.agents.a2c import A2C
from jaxcomp.agents.agent import State
from jaxcomp.agents.optimisers import B1, B2, EPSILON
from jaxcomp.cores import modules
from jaxcomp.errors import KernelUnavailable
from jaxcomp.kernels import cpu, driver
from jaxcomp.kernels.build import register
from jaxcomp.protocol import Kernel
from jaxcomp.support.overrides import require_stock_training
from jaxcomp.tasks.finite.task import FiniteTask, Outcomes

SOURCE = "agent/a2c_cpu.cc"
SUPPORTED = {
    "core": "lstm",
    "encoder": "none",
    "optimiser": "adam",
    "auxiliary_loss": "none",
    "normalise": False,
    "signal": "rewards",
    "tabular": False,
}
BLOCK_VALUES, MOST_BLOCK = 2**18, 1024  # of one run's draws, which so stay near the core, and in updates
MOST_HIDDEN, MOST_VALUES = 512, 2**25  # the second limits a run's weights, and the draws of one update
# Past this, weights overflow a core's cache, and XLA gains more from taking a batch's episodes together.
MOST_PARAMETERS_IN_BATCHES = 100_000


def _episode(learner: A2C, key: jax.Array, number: jax.Array) -> tuple[Outcomes, jax.Array]:
    """An episode's outcomes and Gumbel noise, from the draws that the XLA path makes."""
    task, collector = learner.task, learner.collector
    assert isinstance(task, FiniteTask)
    reset_key, steps_key = collector.episode_keys(key, number)
    segments = jax.vmap(collector.draw_noise, (None, 0))(
        steps_key, jnp.arange(0, task.horizon, learner.length)
    )
    gumbels, noise = jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2)[: task.horizon], segments)
    return task.possible_outcomes(reset_key, noise), gumbels


def _settings(learner: A2C, count: jax.Array, first: jax.Array) -> jax.Array:
    rate = learner.learning_rate * learner.rate_factor_at(first)
    loss = learner.entropy_weight_at(first), learner.value_weight, learner.discount, learner.gae_lambda
    rates = driver.adam_rates(count, rate, learner.weight_decay, B1, B2, EPSILON)
    return jnp.append(rates, jnp.array([*loss, learner.max_gradient_norm]))


def arguments(size: int, learner: A2C, key: jax.Array, count: jax.Array, done: jax.Array) -> tuple:
    """The arguments for `size` updates of one run, after `done` updates and `count` steps of Adam."""
    batch, updates = learner.batch_size, jnp.arange(size)
    numbers, firsts = done * batch + jnp.arange(size * batch), (done + updates) * batch
    outcomes, gumbels = jax.vmap(functools.partial(_episode, learner, key))(numbers)
    settings = jax.vmap(functools.partial(_settings, learner))(count + updates, firsts)
    sizes = jnp.clip(learner.end_episode - firsts, 1, batch)
    return tuple(map(_single, (*outcomes, gumbels, settings, sizes)))


def _single(array: jax.Array) -> jax.Array:
    return array.astype(jnp.float32 if jnp.issubdtype(array.dtype, jnp.floating) else jnp.int32)


def constants(learner: A2C, requested: bool = True) -> dict[str, float]:
    """The kernel's compile-time constants, or `KernelUnavailable` for what it lacks or would do slowly."""
    task, key = learner.task, jax.random.PRNGKey(0)
    if not isinstance(task, FiniteTask):
        raise KernelUnavailable("the fused actor-critic kernel needs a FiniteTask")
    task.require_tables()
    for name, value in SUPPORTED.items():
        if getattr(learner, name) != value:
            raise KernelUnavailable(f"the fused kernel needs {name}={str(value).lower()}")
    if not learner.has_paper_network:
        raise KernelUnavailable("the fused kernel needs core.layers=1")
    if learner.hidden_size > MOST_HIDDEN:
        raise KernelUnavailable(f"the fused kernel's hidden size is at most {MOST_HIDDEN}")

    outcomes, _ = jax.eval_shape(functools.partial(_episode, learner), key, 0)
    (length, states, observed), actions = outcomes.observations.shape, outcomes.rewards.shape[-1]
    action_slot, reward_slot = task.feedback_slots or (-1, -1)
    found = {
        "HIDDEN": learner.hidden_size,
        "OBSERVED": observed,
        "ACTIONS": actions,
        "STATES": states,
        "LENGTH": length,
        "UNROLL": learner.length,
        "BATCH": learner.batch_size,
        "FEEDBACK": learner.feedback,
        "ACTION_SLOT": action_slot,
        "REWARD_SLOT": reward_slot,
        "B1": B1,
        "B2": B2,
    }

    weights = jax.eval_shape(lambda key: modules.parameters(learner.network(key)), key)
    parameters = sum(leaf.size for leaf in jax.tree.leaves(weights))
    if max(parameters, _values(found)) > MOST_VALUES:
        raise KernelUnavailable(f"the fused kernel holds {MOST_VALUES:,} weights, or draws for one update")
    if not requested and learner.batch_size > 1 and parameters > MOST_PARAMETERS_IN_BATCHES:
        raise KernelUnavailable("it is faster than the fused kernel on batches through so large a network")
    if not requested and states * states * actions > parameters:
        raise KernelUnavailable("the task has too many states for the fused kernel to gain anything")
    return found


def _values(sizes: dict[str, Any]) -> int:
    """How many numbers are drawn for one update."""
    each_step = sizes["STATES"] * (sizes["OBSERVED"] + 2 * sizes["ACTIONS"]) + sizes["ACTIONS"]
    return sizes["BATCH"] * sizes["LENGTH"] * each_step


def train(target: str, block: int, learners: A2C, states: State, steps: jax.Array) -> State:
    """Train a batch of runs with the kernel registered as `target`."""
    steps = jnp.broadcast_to(steps, states.step.shape).astype(jnp.int32)
    done, due = (learners.updates_before(each) for each in (states.step, states.step + steps))
    clipping, (adam, *rest) = states.optimiser  # type: ignore[misc]

    def draw(made: jax.Array, counts: jax.Array) -> tuple:
        runs = learners, states.training_key, adam.count + made, done + made
        one = functools.partial(arguments, block)
        return *driver.run_by_run(one, runs, jax.eval_shape(one, *driver.first_run(runs)), counts), counts

    trees = states.weights.params, adam.mu, adam.nu, states.diagnostics
    params, mean, square, diagnostics = driver.train_in_blocks(
        target, trees, due - done, block, draw, threaded=driver.has_cores_to_itself()
    )
    return states._replace(
        weights=states.weights._replace(params=params),
        optimiser=(clipping, (optax.ScaleByAdamState(adam.count + due - done, mean, square), *rest)),
        step=states.step + steps,
        diagnostics=diagnostics,
    )


def trainer(sizes: dict[str, float], target: tuple[str, ...] = (cpu.NATIVE,)) -> Kernel:
    """`train`, with the kernel built for these sizes."""
    name = register(cpu.library(SOURCE, sizes, target), "cpu")
    return functools.partial(train, name, min(max(BLOCK_VALUES // _values(sizes), 1), MOST_BLOCK))


def require_cpu(platform: str) -> None:
    if platform != "cpu":
        raise KernelUnavailable(f"A2C has no fused kernel for a {platform.upper()}")


def build(learner: A2C, platform: str, requested: bool) -> Kernel:
    require_stock_training(learner, A2C)
    require_cpu(platform)
    return trainer(constants(learner, requested))
