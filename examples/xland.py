"""XLand-MiniGrid through a short adapter. Each task asks for one of two objects, and does not say which."""

import jax
import jax.numpy as jnp
import xminigrid
from flax import nnx, struct
from gymnax.environments import environment, spaces
from xminigrid.core.constants import NUM_COLORS, NUM_TILES, TILES_REGISTRY, Colors, Tiles
from xminigrid.core.goals import AgentNearGoal
from xminigrid.core.rules import EmptyRule
from xminigrid.types import RuleSet, TimeStep

from jaxcomp import MetaTask, static

OBJECTS = TILES_REGISTRY[Tiles.BALL, Colors.RED], TILES_REGISTRY[Tiles.KEY, Colors.BLUE]


def ruleset(wanted):
    objects = jnp.stack(OBJECTS)
    return RuleSet(AgentNearGoal(tile=objects[wanted]).encode(), EmptyRule().encode()[None], objects)


@struct.dataclass
class Params(environment.EnvParams):
    ruleset: RuleSet = None


@struct.dataclass
class State(environment.EnvState):
    timestep: TimeStep


class XLand(environment.Environment):
    def __init__(self, size=6):
        self.env, params = xminigrid.make("XLand-MiniGrid-R1-9x9")
        self.inner = params.replace(height=size, width=size, max_steps=20)
        self.defaults = Params(self.inner.max_steps, ruleset(0))

    @property
    def default_params(self):
        return self.defaults

    def reset_env(self, key, params):
        timestep = self.env.reset(self.inner.replace(ruleset=params.ruleset), key)
        return timestep.observation, State(jnp.int32(0), timestep)

    def step_env(self, key, state, action, params):
        timestep = self.env.step(self.inner, state.timestep, action)
        return (
            timestep.observation,
            State(state.time + 1, timestep),
            timestep.reward,
            timestep.discount == 0,
            {},
        )

    def action_space(self, params=None):
        return spaces.Discrete(self.env.num_actions(self.inner))

    def observation_space(self, params):
        return spaces.Box(0, max(NUM_TILES, NUM_COLORS), self.env.observation_shape(self.inner))


class Fetch(MetaTask):
    environment: str = static("xland:XLand")

    def draw(self, key, params):
        return params.replace(ruleset=ruleset(jax.random.randint(key, (), 0, len(OBJECTS))))


class Tiled(nnx.Module):
    """An encoder: a learned vector for the kind of each tile in view."""

    def __init__(self, rngs):
        self.kinds = nnx.Embed(NUM_TILES, 4, rngs=rngs)

    def __call__(self, view):
        return self.kinds(view[..., 0])
