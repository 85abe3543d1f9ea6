"""The agent: a network around a core, a collector, losses and an optimiser. PPO and A2C are its presets."""

import inspect
from functools import partial
from typing import Any, Literal, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import optax
from flax import nnx

from jaxcomp.agents import losses, optimisers
from jaxcomp.agents.actor import Actor
from jaxcomp.agents.collectors.collector import Collector
from jaxcomp.agents.collectors.segments import Segments
from jaxcomp.agents.encoder import Encoder, observation_size
from jaxcomp.agents.losses import AuxiliaryLoss, Batch, LossFunction, Outputs
from jaxcomp.agents.moments import Normaliser
from jaxcomp.agents.network import ActorCritic, Layers
from jaxcomp.agents.references.learner import agents_for
from jaxcomp.agents.tabular import gaps
from jaxcomp.agents.tabular.network import TabularActorCritic
from jaxcomp.agents.trained import Trained
from jaxcomp.cores import modules
from jaxcomp.cores.catalogue import SLOTS, check_unroll, core_settings, make_core
from jaxcomp.cores.configurable import keywords, settings_of
from jaxcomp.cores.core import Core
from jaxcomp.cores.slots import Slots
from jaxcomp.errors import UsageError
from jaxcomp.metrics import Metric
from jaxcomp.protocol import Keys, Learner, Metrics, part, static, traced
from jaxcomp.tasks.episodic.feedback import check_feedback, with_feedback
from jaxcomp.tasks.episodic.gymnax_task import GymnaxTask
from jaxcomp.tasks.episodic.task import Episodic, streams
from jaxcomp.tasks.finite.task import FiniteTask

Params = dict[str, Any]
AnyCollector = TypeVar("AnyCollector", bound=Collector)
MOST_HIDDEN_SIZE = 23_000  # keeps an LSTM's recurrent matrix below 2**31 entries
RETURNS_RATE = 0.05  # how fast the returns' moments forget
DIAGNOSTICS = {
    "entropy": Metric(),
    "value_loss": Metric("lower", low=0),
    "explained_variance": Metric("higher", high=1),
    "gradient_norm": Metric(low=0),
}


class Weights(NamedTuple):
    """All that acting needs."""

    params: Params
    normaliser: Normaliser | None


class State(NamedTuple):
    weights: Weights
    optimiser: optax.OptState
    step: jax.Array
    training_key: jax.Array
    evaluation_key: jax.Array
    diagnostics: dict[str, jax.Array]
    """Of the last update."""
    carried: Any = None
    """What else a preset takes from one update to the next."""


class Agent(Learner):
    """A preset gives it a length, `layers`, a `policy_loss`, and an `update` that uses a collector."""

    task: Episodic = part("gymnax")
    core: str = static("gru")
    """The memory: gru, lstm, rnn, lru, transformer, slots, none, or yours as "module:Class". + joins two."""
    core_settings: Any = settings_of("core", core_settings)
    hidden_size: int = static(64, low=1, high=MOST_HIDDEN_SIZE)
    """The number of units in the core and in the layers around it."""
    memory_span: int = static(0, low=0, high=10**6)
    """Untrained, the units of a GRU or LSTM keep their state for 1 to this many steps. 0 sets nothing."""
    tabular: bool = static(False)
    """Whether the network is laid out for a finite task's states and actions. It always is with slots."""
    encoder: str = static("none")
    """A Flax module, as "module:Class", that turns each observation into features."""
    feedback: bool = static(True)
    """Whether the agent sees its last action, its last reward, and whether an episode has just ended."""
    normalise: bool = static(True)
    """Whether inputs and returns are measured in their running standard deviations."""
    clip_inputs: bool = static(False)
    """Whether normalised inputs are clipped at 5 deviations. Otherwise they grow as a logarithm beyond."""
    signal: Literal["rewards", "gaps"] = static("rewards")
    """What the loss learns from: paid rewards, or each action's gap to the best in a finite task."""
    prediction_weight: float = traced(1.0, low=0)
    """The weight of the error with which a tabular network predicts the gaps, if it learns from them."""
    auxiliary_loss: str = static("none")
    """A loss of your own, as "module:name", which is added to the agent's."""
    loss_settings: Any = settings_of("auxiliary_loss", losses.loss_settings)
    optimiser: str = static("adam")
    """A name in Optax or `optax.contrib`, or "module:function" for yours, which takes the learning rate."""
    learning_rate: float = traced(2e-3, low=0)
    """The learning rate, after any warm-up and before annealing."""
    warmup_fraction: float = traced(0.0, low=0, high=1)
    """The rate rises linearly from zero over this first fraction of the run."""
    anneal_fraction: float = traced(1.0, low=0, high=1)
    """The rate falls to zero over this last fraction of the run, and 0 keeps it constant."""
    anneal_shape: Literal["linear", "cosine"] = static("linear")
    """How the rate falls."""
    weight_decay: float = traced(0.0, low=0)
    """Decoupled weight decay, as in `optax.adamw`. It replaces any of the optimiser's own."""
    max_gradient_norm: float = traced(0.5, low=1e-30)
    """Gradients are clipped to this global norm."""
    discount: float = traced(0.99, low=0, high=1)
    """The factor by which each step's delay lowers the value of a reward."""
    gae_lambda: float = traced(0.9, low=0, high=1)
    """GAE's λ, from one-step errors at 0 to whole returns at 1."""
    value_weight: float = traced(0.5, low=0)
    """The weight of the value's squared error in the loss."""
    entropy_weight: float = traced(0.01, low=0)
    """The first weight of the policy's entropy bonus, which falls as the run goes on."""

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if inspect.isfunction(value):  # a default that depends on the task's class
                object.__setattr__(self, name, value(type(self.task) if self.task else Episodic))

    def check(self) -> None:
        check_discount(self.task, self.discount)
        check_unroll(self.core, self.hidden_size, self.core_settings)
        optimisers.check(self.optimiser)
        if self.feedback:
            check_feedback(self.task)
        if self.is_tabular and not (isinstance(self.task, FiniteTask) and self.feedback):
            raise UsageError(
                "Slots and tabular=true need a FiniteTask and feedback. Choose another core or task."
            )
        if self.core == SLOTS and self.core_keywords["layers"] > 1:
            raise UsageError("Slots cannot be stacked. Drop core.layers, or put a core beside them.")

    def check_training(self) -> None:
        if self.signal == "gaps" and not (isinstance(self.task, FiniteTask) and self.task.follows_tables):
            raise UsageError(
                "Gaps need a FiniteTask that plays and scales as its tables say, and "
                f"{type(self.task).__name__} is none. Set signal=rewards."
            )

    @property
    def layers(self) -> Layers:
        raise NotImplementedError

    def policy_loss(self, outputs: Outputs, batch: Batch) -> losses.Result:
        raise NotImplementedError

    def entropy_weight_at(self, step: jax.Array) -> jax.Array:
        raise NotImplementedError

    def update(self, state: State, step: jax.Array) -> State:
        """Collect a batch and learn from it. `step` counts in the preset's unit."""
        raise NotImplementedError

    @property
    def seen_task(self) -> Episodic:
        """The task as the agent sees it."""
        return with_feedback(self.task) if self.feedback else self.task

    @property
    def has_auxiliary_loss(self) -> bool:
        return self.auxiliary_loss != "none"

    @property
    def has_slots(self) -> bool:
        return SLOTS in self.core.split("+")

    @property
    def ordinary_core(self) -> str:
        """`core` without the slots. It may be empty."""
        return "+".join(name for name in self.core.split("+") if name != SLOTS)

    @property
    def core_keywords(self) -> dict[str, Any]:
        """The settings of all that `core` names, with defaults where they are not given."""
        return keywords(core_settings(self.core)()) | keywords(self.core_settings)

    @property
    def is_tabular(self) -> bool:
        return self.tabular or self.has_slots

    def make_collector(self, kind: type[AnyCollector], length: int) -> AnyCollector:
        on_gaps = self.signal == "gaps"
        return kind(self.seen_task, length, self.discount, self.gae_lambda, self.has_auxiliary_loss, on_gaps)

    def new_core(self, inputs: int, rngs: nnx.Rngs) -> Core:
        return make_core(self.ordinary_core, inputs, self.hidden_size, rngs, self.core_settings)

    def make_core(self, inputs: int, rngs: nnx.Rngs) -> Core:
        core = self.new_core(inputs, rngs)
        if self.memory_span:
            core.remember(self.memory_span)
        return core

    def network(self, key: jax.Array) -> ActorCritic | TabularActorCritic:
        task, rngs, layers = self.task, nnx.Rngs(key), self.layers
        encoder = Encoder(self.encoder, task, observation_size(self.seen_task), self.hidden_size, rngs)
        network: ActorCritic | TabularActorCritic
        if self.is_tabular and isinstance(task, FiniteTask):
            core = partial(self.make_core, rngs=rngs) if self.ordinary_core else None
            settings = self.core_keywords
            slots = Slots(task.seen_states, task.actions, rngs, **settings) if self.has_slots else None
            network = TabularActorCritic(task, encoder, core, slots, layers.in_heads, self.discount, rngs)
        else:
            network = ActorCritic(encoder, self.make_core, layers, task.action_space, rngs)
        if self.has_auxiliary_loss:  # last, so that it leaves the other weights' draws as they are
            network.auxiliary_loss = AuxiliaryLoss(
                self.auxiliary_loss, self.loss_settings, network.hidden_size, task, rngs
            )
        return network

    def actor(self, weights: Weights) -> Actor:
        network = modules.with_parameters(self.network(jax.random.PRNGKey(0)), weights.params)
        return Actor(network, weights.normaliser, self.seen_task, self.clip_inputs)

    def make_optimiser(self, key: jax.Array | None = None) -> optax.GradientTransformation:
        return optimisers.by_name(
            self.optimiser,
            self.learning_rate,
            self.weight_decay,
            self.max_gradient_norm,
            key,
            self.hidden_size,
        )

    def annealing_at(self, step: jax.Array) -> jax.Array:
        linear = optimisers.annealing(step - self.steps_before, self.steps, self.anneal_fraction)
        return linear if self.anneal_shape == "linear" else jnp.sin(jnp.pi / 2 * linear) ** 2

    def rate_factor_at(self, step: jax.Array) -> jax.Array:
        warmth = (step - self.steps_before + 1) / jnp.maximum(self.warmup_fraction * self.steps, 1)
        return jnp.minimum(warmth, 1) * self.annealing_at(step)

    def apply_gradients(
        self, params: Params, gradient: Params, optimiser: optax.OptState, loss: jax.Array, step: jax.Array
    ) -> tuple[Params, optax.OptState]:
        factor = self.rate_factor_at(step)
        return optimisers.apply_gradients(
            self.make_optimiser(), params, gradient, optimiser, factor, value=loss
        )

    def normalised(self, normaliser: Normaliser | None, batch: Batch, rate: float) -> tuple[Any, Batch]:
        """The normaliser after this batch, and the batch with advantages and targets in its units."""
        if batch.span is not None:
            batch = batch._replace(target=batch.target / batch.span)
        if normaliser is None:
            return None, batch
        normaliser = normaliser.updated(batch.observation, batch.target, batch.mask, rate)
        advantage, scaled = jax.tree.map(normaliser.returns.scale, (batch.advantage, batch.gaps))
        target = normaliser.returns.normalise(batch.target)
        return normaliser, batch._replace(advantage=advantage, gaps=scaled, target=target)

    def loss(self, actor: Actor, outputs: Outputs, batch: Batch, step: jax.Array) -> losses.Result:
        """The weighted losses' sum and their metrics, each summed over the steps that were played."""
        terms: list[tuple[Any, LossFunction]] = [
            (1.0, self.policy_loss if batch.gaps is None else partial(gaps.policy_loss, self.policy_loss)),
            (self.value_weight, losses.value_error),
            (self.entropy_weight_at(step), losses.entropy_bonus),
        ]
        if batch.gaps is not None and outputs.gaps is not None:
            terms.append((self.prediction_weight, gaps.prediction_error))
        if self.has_auxiliary_loss:
            terms.append((actor.network.auxiliary_loss.weight, actor.network.auxiliary_loss))
        total = jnp.float32(0)
        metrics: dict[str, jax.Array] = {}
        for weight, loss in terms:
            values, own = loss(outputs, batch)
            total, metrics = total + weight * values, _joined(metrics, own)
        return jax.tree.map(lambda x: x.sum(where=batch.mask), (total, metrics))

    def first_params(self, key: jax.Array) -> Params:
        return modules.parameters(self.network(key))

    def first_state(self, keys: Keys) -> State:
        """With no diagnostics yet."""
        params, (training_key, evaluation_key) = self.first_params(keys.init), streams(keys)
        normaliser = Normaliser.empty(observation_size(self.seen_task)) if self.normalise else None
        optimiser = self.make_optimiser(jax.random.wrap_key_data(jax.random.fold_in(keys.order, 2))).init(
            params
        )
        return State(Weights(params, normaliser), optimiser, jnp.int32(0), training_key, evaluation_key, {})

    def init(self, keys: Keys) -> State:
        state, names = self.first_state(keys), list(self.declare_diagnostics())
        if self.has_auxiliary_loss:  # only a trace tells what it reports
            names = list(jax.eval_shape(self.update, state, state.step).diagnostics)
        return state._replace(diagnostics=dict.fromkeys(names, jnp.float32(jnp.nan)))

    def _try_parts(self) -> Metrics:
        """On a few steps, under fixed weights, since another version of Flax may draw others."""
        if ":" not in self.core + self.encoder + self.auxiliary_loss:
            return {}
        drawn = modules.parameters(self.network(key := jax.random.PRNGKey(0)))
        params = jax.tree.map(lambda x: jnp.cos(jnp.arange(x.size)).reshape(x.shape) / x.size**0.25, drawn)
        actor = self.actor(Weights(params, None))
        collector = self.make_collector(Segments, 4)
        start = collector.start(actor, jax.random.split(key))
        _, batch = collector.collect(actor, start, key)
        features = actor.features(batch.observation)
        hidden = actor.network.core.unroll(start.carry, features, batch.episode_start)
        found = {"features": features, "hidden": hidden}
        if self.has_auxiliary_loss:
            found["loss"], _ = actor.network.auxiliary_loss(actor.outputs(hidden, batch.observation), batch)
        return found

    def weights(self, state: State) -> Weights:
        return state.weights

    def model(self, weights: Weights) -> Any:
        actor = self.actor(weights)
        return Trained(actor.task, actor.act, actor.blank())

    def evaluate(self, state: State) -> Metrics:
        actor = self.actor(state.weights)
        return self.with_diagnostics(
            actor.task.evaluate(state.evaluation_key, actor.act, actor.blank()), state
        )

    def with_diagnostics(self, scores: Metrics, state: State) -> Metrics:
        """A run that the task could not score at all has no metrics, and so counts as diverged."""
        is_unscored = jnp.isnan(jnp.array(list(scores.values()))).all()
        own = {
            name: jnp.where(is_unscored, jnp.nan, value) for name, value in self.diagnostics(state).items()
        }
        return _joined(scores, own)

    def diagnostics(self, state: State) -> dict[str, jax.Array]:
        names = dict.fromkeys([*self.declare_diagnostics(), *state.diagnostics])
        return {name: state.diagnostics[name] for name in names}

    def declare_diagnostics(self) -> dict[str, Metric]:
        return DIAGNOSTICS

    def declare_metrics(self) -> dict[str, Metric]:
        own = self.declare_diagnostics() | {AuxiliaryLoss.METRIC: Metric("lower")}
        return super().declare_metrics() | own

    def transcript(self, state: State, episode: jax.Array) -> Metrics:
        actor = self.actor(state.weights)
        key = actor.task.episode_key(state.evaluation_key, episode)
        return actor.task.transcribe(key, actor.think, actor.blank())

    def reference_agents(self) -> dict[str, Learner]:
        return agents_for(self.task)


def check_discount(task: Episodic, used: float) -> None:
    """A task's own `discount` would be recorded as if it counted, unless it is for the environment."""
    if getattr(task, "discount", used) == used:
        return
    if not isinstance(task, GymnaxTask) or "discount" in task._own_names():
        raise UsageError(
            f"{type(task).__name__} has a `discount`, but only the learner's counts, which is {used}. "
            "Remove it and set learner.discount, or rename it if it means something else."
        )


def explained_variance(residual: jax.Array, total: jax.Array) -> jax.Array:
    """From two variances. Equal targets leave nothing to explain."""
    return jnp.where(total > 0, 1 - residual / total, jnp.nan)


def _joined(metrics: Metrics, more: Metrics) -> dict[str, jax.Array]:
    if twice := sorted(metrics.keys() & more.keys()):
        raise UsageError(f"Two metrics are named '{twice[0]}'. Rename the one of your task or loss.")
    return {**metrics, **more}
