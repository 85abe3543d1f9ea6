"""A gymnax environment: see a cue once, wait, and then name it."""

import jax
import jax.numpy as jnp
from flax import struct
from gymnax.environments import environment, spaces

CUES, DELAY = 3, 3


@struct.dataclass
class State(environment.EnvState):
    cue: jax.Array


class Recall(environment.Environment):
    @property
    def default_params(self):
        return environment.EnvParams(max_steps_in_episode=DELAY + 1)

    def reset_env(self, key, params):
        cue = jax.random.randint(key, (), 0, CUES)
        return jax.nn.one_hot(cue, CUES), State(time=jnp.int32(0), cue=cue)

    def step_env(self, key, state, action, params):
        asked = state.time == DELAY
        reward = jnp.float32(asked & (action == state.cue))
        return jnp.zeros(CUES), state.replace(time=state.time + 1), reward, asked, {}

    def action_space(self, params=None):
        return spaces.Discrete(CUES)

    def observation_space(self, params):
        return spaces.Box(0, 1, (CUES,))
