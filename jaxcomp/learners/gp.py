"""Bandit agents that infer and do not train: the paper's GP agent, its controls and two references."""

from functools import partial
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import ndtri
from tinygp import kernels

from jaxcomp.errors import UsageError
from jaxcomp.learners import gp_models as models
from jaxcomp.learners.gp_exact import exact, uniform_points
from jaxcomp.learners.gp_models import Belief, Evidence, Prior
from jaxcomp.learners.gp_solver import cholesky
from jaxcomp.protocol import Keys, Learner, Metrics, part, static, traced
from jaxcomp.tasks import bandit_env
from jaxcomp.tasks.bandit import Bandit
from jaxcomp.tasks.bandit_env import SUBTASKS, CompositionalBandit
from jaxcomp.tasks.episodic import streams

TIE = 1e-3
JITTER = 3e-4  # of a covariance's trace: covers its rounding errors, so that it can be factored
THOMPSON_POINTS = 256


class GP(Learner):
    """Follows `policy`, but in the first two sub-tasks picks a random arm with chance `epsilon`.

    `prior_mean` is how an additive sub-task's prior combines the two earlier posteriors: the paper takes
    their mean, while the task takes their sum. `length_scale`, in arms, is the RBF control's.
    """

    task: Bandit = part("bandit")
    agent: Literal["compositional", "rbf", "mean-tracker", "exact", "random"] = static("compositional")
    policy: Literal["greedy", "ucb", "thompson"] = static("greedy")
    prior_mean: Literal["mean", "sum"] = static("mean")
    hyperparameters: Literal["fixed", "fitted"] = static("fixed")
    epsilon: float = traced(0.9, low=0, high=1)
    ucb_weight: float = traced(2.0, low=0)
    length_scale: float = traced(1.0, low=1e-3)

    def check(self) -> None:
        if not isinstance(self.task, Bandit):
            raise UsageError(f"The GP agents cannot play {type(self.task).__name__}. Use the task 'bandit'.")
        env, _ = self.task.make()
        own_draws = type(env).draw is not CompositionalBandit.draw
        if self.agent == "exact" and (own_draws or env.families != [bandit_env.linear, bandit_env.periodic]):
            raise UsageError("The exact agent knows only the paper's equations. Use the task 'bandit'.")
        functions = np.random.default_rng(0).normal(size=(2, env.arms))
        composed = [compose(*functions) for compose in env.compositions]
        weighted = np.allclose(composed, (models.shares(env) * functions).sum(1), atol=1e-4)
        if self.agent in ("compositional", "exact") and not weighted:
            raise UsageError(
                f"The rule '{env.rule}' is not a weighted sum at each arm, so the {self.agent} agent cannot "
                "compose it. Use the agent 'rbf' or 'mean-tracker'."
            )

    @property
    def steps(self) -> int:
        return 0

    def init(self, keys: Keys) -> jax.Array:
        return streams(keys)[1]

    def train(self, state: jax.Array, steps: jax.Array) -> jax.Array:
        return state

    def model(self, weights: Any) -> "GP":
        return self

    def belief(self, prior: Prior, evidence: Evidence, cue: Any, subtask: jax.Array) -> Belief:
        """About the arms of `subtask`, given the evidence `[3, arms]` of the episode so far."""
        env, params = self.task.make()
        condition = partial(models.condition, noise=params.noise, fit=self.hyperparameters == "fitted")
        # Without the curriculum there is no cue, and the rewards must tell the compositions apart.
        shares = models.shares(env)[cue - env.first_cue][None] if env.curriculum else models.shares(env)
        if self.agent == "random":
            return Belief(jnp.zeros(env.arms), jnp.eye(env.arms))
        if self.agent == "exact":
            return exact(shares, evidence, subtask, params)
        if self.agent != "compositional":
            kernel = kernels.ExpSquared(self.length_scale) if self.agent == "rbf" else models.white()
            matrix = models.gram(kernel * prior.variances[subtask], env.arms)
            return condition(matrix[None], prior.means[subtask], evidence.of(subtask))[0]

        families = models.family_kernels(prior, env.arms)
        learned = Belief(prior.means[:2, None], families)
        if env.curriculum:
            learned, _ = jax.vmap(condition)(families[:, None], prior.means[:2], evidence.of(slice(2)))

        def given(share: jax.Array) -> tuple[Belief, jax.Array]:
            """The additive kernel where both shares are 1, the block-wise one where each is 0 or 1."""
            mean = (share * learned.mean).sum(0) / (share.sum(0) if self.prior_mean == "mean" else 1)
            return condition(share[:, None] * share[..., None] * families, mean, evidence.of(-1))

        composite = models.mix(*jax.vmap(given)(shares))
        if not env.curriculum:
            return composite
        return jax.tree.map(lambda two, last: jnp.concatenate([two, last[None]])[subtask], learned, composite)

    def choose(self, belief: Belief, subtask: jax.Array) -> jax.Array:
        """The chance of each arm. Tied arms share theirs."""
        mean, covariance = belief
        arms = len(mean)
        if self.agent == "random":
            return jnp.full(arms, 1 / arms)
        scores = mean[:, None]
        if self.policy == "ucb":
            scores += self.ucb_weight * jnp.sqrt(jnp.maximum(jnp.diag(covariance), 0))[:, None]
        if self.policy == "thompson":
            root = cholesky(covariance + JITTER * (1 + jnp.trace(covariance)) * jnp.eye(arms))
            scores += root @ ndtri(uniform_points(arms, THOMPSON_POINTS))
        best = scores >= scores.max(0) - TIE
        epsilon = jnp.where(subtask < SUBTASKS - 1, self.epsilon, 0)
        return epsilon / arms + (1 - epsilon) * (best / best.sum(0)).mean(1)

    def blank(self) -> Evidence:
        return Evidence(*jnp.zeros((2, SUBTASKS, self.task.arms)))

    def record(self, evidence: Evidence, time: Any, action: Any, reward: Any) -> Evidence:
        """Add trial `time`. A time or action of -1 adds nothing."""
        subtask = self.task.make()[0].subtask(time)
        pulled = (time >= 0) * jnp.outer(
            jnp.arange(SUBTASKS) == subtask, jnp.arange(self.task.arms) == action
        )
        return Evidence(evidence.counts + pulled, evidence.sums + jnp.where(pulled, reward, 0))

    def replay(self, cue: Any, actions: jax.Array, rewards: jax.Array) -> Belief:
        """The belief before each trial of a history `[T]`: means `[T, arms]` and their covariances."""
        env, params = self.task.make()

        def step(evidence: Evidence, trial: tuple) -> tuple[Evidence, Belief]:
            return self.record(evidence, *trial), self.belief(prior, evidence, cue, env.subtask(trial[0]))

        with jax.default_matmul_precision("highest"):
            prior = models.match(env, params)
            return jax.lax.scan(step, self.blank(), (jnp.arange(len(actions)), actions, rewards))[1]

    def probabilities(self, cue: Any, actions: jax.Array, rewards: jax.Array) -> jax.Array:
        """The chance `[T, arms]` of each choice on each trial of a history."""
        subtasks = self.task.make()[0].subtask(jnp.arange(len(actions)))
        return jax.vmap(self.choose)(self.replay(cue, actions, rewards), subtasks)

    def evaluate(self, state: jax.Array) -> Metrics:
        env, params = self.task.make()

        def agent(key: jax.Array, memory: tuple, observation: jax.Array) -> tuple[tuple, jax.Array]:
            time, evidence = memory
            cue, action, reward = env.read(observation)
            evidence, subtask = self.record(evidence, time - 1, action, reward), env.subtask(time)
            chances = self.choose(self.belief(prior, evidence, cue, subtask), subtask)
            return (time + 1, evidence), jax.random.choice(key, env.arms, p=chances)

        with jax.default_matmul_precision("highest"):
            prior = models.match(env, params)
            return self.task.evaluate(state, agent, (0, self.blank()))
