"""Loops in an accelerator's shape, run on the CPU. `benchmarks/launch_check.py` compiles them for an H100."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxcomp import loops
from jaxcomp.protocol import Keys
from jaxcomp.sweeps.plan.schema import Schema

LOOKUP = {"bits": 1, "tables": 2, "atomic_episodes": 4, "hidden_size": 4, "sigmoid_size": 2}
PPO = {"trials": 2, "unroll": 2, "environments": 2, "minibatches": 1, "epochs": 1, "head_size": 0}
PPO |= {"optimiser": "sgd"}  # Adam would turn a gradient that is only rounding into a whole step


@pytest.fixture(autouse=True)
def short_rounds(monkeypatch):
    monkeypatch.setattr(loops, "ROUND", 3)


@pytest.mark.parametrize("counts", [[0, 0], [2, 2], [6, 6], [7, 14]])
def test_each_run_makes_its_own_updates_in_order(counts):
    def run(count):
        return loops.repeat(count, lambda i, digits: 2 * digits + i + 1, 0)

    with loops.shaped_for("gpu"):
        found = jax.jit(jax.vmap(run))(jnp.array(counts))
    assert list(found) == [sum((i + 1) * 2 ** (n - 1 - i) for i in range(n)) for n in counts]


def test_a_function_is_traced_anew_for_each_shape():
    total = jax.jit(lambda x: loops.scan(lambda total, x: (total + x, None), 0.0, x)[0])
    for platform, has_loop in ("cpu", True), ("gpu", False), ("cpu", True):
        with loops.shaped_for(platform):
            assert ("stablehlo.while" in total.lower(jnp.ones(3)).as_text()) == has_loop


@pytest.mark.parametrize(
    ("parts", "settings"),
    [
        ({"learner": "supervised"}, LOOKUP | {"feedback": "own", "staleness": 3}),
        pytest.param({"learner": "supervised"}, LOOKUP | {"batch_size": 2}, marks=pytest.mark.slow),
        pytest.param(  # its episodes may end early
            {"learner": "a2c", "task": "gymnax"},
            {"environment": "UmbrellaChain-bsuite", "unroll": 3, "hidden_size": 4},
            marks=pytest.mark.slow,
        ),
        pytest.param(
            {"learner": "ppo", "task": "bernoulli"}, PPO | {"hidden_size": 4}, marks=pytest.mark.slow
        ),
    ],
    ids=["supervised", "batches", "a2c", "ppo"],
)
def test_learners_train_alike_in_both_shapes_however_they_are_cut(parts, settings):
    learner = Schema(parts).build(settings)
    start = jax.jit(jax.vmap(learner.init))(Keys(*jax.random.split(jax.random.PRNGKey(0), (2, 2))))
    train = jax.jit(jax.vmap(learner.train, (0, None)))
    expected = train(start, 8)
    with loops.shaped_for("gpu"):
        whole, cut = train(start, 8), train(train(train(start, 1), 2), 5)
    jax.tree.map(np.testing.assert_array_equal, whole, cut)
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-6), whole, expected)
