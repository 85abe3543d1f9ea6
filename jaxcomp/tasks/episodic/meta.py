"""Tasks of several episodes of a gymnax environment whose parameters are drawn for each task."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from flax import struct

from jaxcomp.errors import UsageError
from jaxcomp.protocol import static
from jaxcomp.support.failures import needs_a_value
from jaxcomp.tasks.episodic import foreign
from jaxcomp.tasks.episodic.actions import centre_and_radius, is_discrete
from jaxcomp.tasks.episodic.gymnax_task import GymnaxTask
from jaxcomp.tasks.episodic.inner_episodes import InnerEpisodes, TaskEnv
from jaxcomp.tasks.episodic.load import signature
from jaxcomp.tasks.episodic.spaces import Layout, standard
from jaxcomp.tasks.episodic.task import Transition


@struct.dataclass
class MetaState:
    drawn: dict[int, jax.Array]
    """The drawn leaves of the parameters, by position. The others stay plain, as shapes may need."""
    env: Any
    episode: jax.Array
    time: jax.Array | None
    """The steps of this episode, unless the environment keeps to the time limit by itself."""


class MetaTask(InnerEpisodes, GymnaxTask):
    """A gymnax environment whose parameters are drawn once for each task. A subclass defines `draw`.

    A setting that a subclass adds is there for `draw` to read. It also goes to the environment, if that
    has a parameter or an argument of its name.
    """

    inner_episodes: int = static(2, low=1, high=1000)
    """How many episodes the agent plays in each task, with one draw and one memory."""

    def draw(self, key: jax.Array, params: Any) -> Any:
        """The parameters of one training task, such as `params.replace(goal=...)`."""
        raise NotImplementedError(f"{type(self).__name__} needs a `draw` method")

    def draw_test(self, key: jax.Array, params: Any) -> Any:
        """The parameters of one evaluation task. By default they are drawn as in training."""
        return self.draw(key, params)

    def make(self) -> tuple[Any, Any]:
        """The whole task as an environment: each of its episodes is a draw and all the inner ones."""
        env = TaskEnv(self, self.action_space, self._layout().space)
        return env, env.default_params

    def _environment(self) -> tuple[Any, Any]:
        return super().make()

    def _layout(self) -> Layout:
        """A task's spaces are those of one fixed draw."""
        layout = super()._layout()
        return dataclasses.replace(layout, params=self.draw(jax.random.PRNGKey(0), layout.params))

    def _own_names(self) -> set[str]:
        for_environment = self._parameter_names() | set(signature(self.environment))
        return {"inner_episodes"} | (self._added_names() - for_environment)

    def check(self) -> None:
        super().check()
        name, key = type(self).__name__, jax.random.PRNGKey(0)
        if type(self).make is not MetaTask.make:
            raise UsageError(f"{name} overrides `make`. Name a function as its `environment` instead.")
        training, test = jax.eval_shape(self._draws, key)
        if jax.tree.map(jnp.shape, training) != jax.tree.map(jnp.shape, test):
            raise UsageError(f"{name}.draw_test must return parameters of the shapes that `draw` returns.")

        def sizes(drawn: dict[int, jax.Array]) -> tuple:
            env, params = self._environment()[0], self.params(drawn)
            space, layout = standard(env.action_space(params)), Layout(env, params)
            return jnp.zeros(space.n if is_discrete(space) else space.shape), layout.flatten(
                env.reset(key, params)[0]
            )

        try:
            jax.eval_shape(sizes, training)
        except TypeError as error:
            if not needs_a_value(error):
                raise
            raise UsageError(
                f"{name} draws a parameter that decides the size of a space, which all tasks must share. "
                "Give every draw the largest size, and mask the actions that a task lacks."
            ) from error

    def _draws(self, key: jax.Array) -> tuple[dict[int, jax.Array], dict[int, jax.Array]]:
        """The leaves that vary in either draw, for training and for testing."""
        params, name = self._environment()[1], type(self).__name__
        defaults, structure = jax.tree.flatten_with_path(params)
        draws = []
        for method in "draw", "draw_test":
            leaves, found = jax.tree.flatten(getattr(self, method)(key, params))
            if len({found, structure}) > 1:
                raise UsageError(
                    f"{name}.{method} must return parameters with the fields of those that it "
                    "is given. Return params.replace(...), and change no static field."
                )
            draws.append(leaves)
        training, test = {}, {}
        for index, ((path, default), one, other) in enumerate(zip(defaults, *draws, strict=True)):
            if one is default and other is default:
                continue
            if jax.tree_util.keystr(path) == f".{foreign.LIMIT}":
                raise UsageError(f"{name} cannot draw {foreign.LIMIT}. Use the setting max_steps.")
            if not (type(one) is type(other) is int and one == other):
                training[index], test[index] = jnp.asarray(one), jnp.asarray(other)
        return training, test

    def params(self, drawn: dict[int, jax.Array]) -> Any:
        leaves, structure = jax.tree.flatten(self._layout().params)
        return jax.tree.unflatten(structure, [drawn.get(i, leaf) for i, leaf in enumerate(leaves)])

    def drawn(self, state: MetaState) -> Any:
        """The environment's parameters."""
        return self.params(state.drawn)

    def reset(self, key: jax.Array, training: bool) -> tuple[jax.Array, MetaState]:
        draw_key, reset_key = jax.random.split(key)
        for_training, for_test = self._draws(draw_key)
        return self._start(reset_key, for_training if training else for_test, jnp.int32(0))

    def _start(
        self, key: jax.Array, drawn: dict[int, jax.Array], episode: Any
    ) -> tuple[jax.Array, MetaState]:
        env = self._environment()[0]
        observation, state = env.reset(key, self.params(drawn))
        time = None if foreign.obeys_limit(env) else jnp.int32(0)
        return self.flatten(observation), MetaState(drawn, state, episode, time)

    def _restart(self, noise: jax.Array, state: MetaState) -> tuple[jax.Array, MetaState]:
        # With the half of the key that gymnax's `step` keeps for its own reset.
        return self._start(jax.random.split(noise)[1], state.drawn, state.episode)

    def _step_episode(self, noise: jax.Array, state: MetaState, action: jax.Array) -> Transition:
        params = self.params(state.drawn)
        after = self._step(params, noise, state.env, self._within_bounds(params, action))
        time = None if state.time is None else state.time + 1
        truncated = after.truncated if time is None else after.truncated | (time >= self._episode_steps)
        return after._replace(
            state=MetaState(state.drawn, after.state, state.episode, time), truncated=truncated
        )

    def _within_bounds(self, params: Any, action: jax.Array) -> jax.Array:
        """A continuous action, moved from the bounds of `action_space` to those of this draw."""
        if is_discrete(space := self.action_space):
            return action
        own = standard(self._environment()[0].action_space(params))
        (centre, radius), (own_centre, own_radius) = centre_and_radius(space), centre_and_radius(own)
        moved = jnp.clip(own_centre + (action - centre) * own_radius / radius, own.low, own.high)
        return jnp.where((centre == own_centre) & (radius == own_radius), action, moved)
