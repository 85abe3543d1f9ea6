"""Parts of one's own, and their settings, as a user reaches them: through a sweep."""

import functools
import shutil
import sys

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx
from pandas.testing import assert_frame_equal
from places import TESTS
from probes import quick, start, train
from walk import finish, wait_for
from walk import start as launch

import jaxcomp
from jaxcomp import static, traced
from jaxcomp.agents.a2c import A2C
from jaxcomp.agents.ppo import PPO
from jaxcomp.cores.catalogue import check_unroll
from jaxcomp.sweeps.plan.experiment import Experiment
from jaxcomp.sweeps.plan.schema import Schema
from jaxcomp.sweeps.run.job import Job
from jaxcomp.tasks.bernoulli import Bernoulli

EXAMPLE = TESTS.parent / "examples" / "auxiliary.toml"
SMALL = {"hidden_size": 16, "head_size": 0, "epochs": 1, "minibatches": 1, "learning_rate": 0.01}


class Leaky(jaxcomp.Core):
    leak: float = traced(0.5, low=0, high=1)
    """The share of the memory that a step replaces."""
    window: int = static(3, low=1, high=100_000)

    def setup(self, inputs, size, rngs):
        self.linear = nnx.Linear(inputs, size, rngs=rngs)

    def initial_carry(self):
        return jnp.zeros(self.linear.out_features)

    def step(self, carry, inputs):
        carry += self.leak * (self.linear(inputs) - carry)
        return carry, carry


def plan_of(tmp_path, name="gymnax-ppo", **changes):
    plan, schema = Job(Experiment.read(name).override(**changes), tmp_path)._plan()
    return plan, [schema.build(plan.values(group, 0), check=False) for group in range(len(plan.groups))]


def test_a_grid_sweeps_cores_and_their_own_settings(tmp_path):
    grid = {"core": ["gru", "lru+transformer"], "core.window": [16, 64]}
    plan, learners = plan_of(tmp_path, grid=grid, settings={"core.hidden_size": 8, "layers": 2})
    assert plan.grid == grid and (plan.settings["core.layers"], plan.settings["core.heads"]) == (2, 4)
    carries = [
        jax.eval_shape(lambda x=x: x.network(jax.random.key(0)).core.initial_carry()) for x in learners
    ]
    assert [carry[-1].shape for carry in carries[:2]] == 2 * [(8,)]
    assert [carry[3].keys.shape for carry in carries[2:]] == [(15, 4, 2), (63, 4, 2)]


def test_the_supervised_learner_takes_a_cores_settings_too(tmp_path):
    _, (one, two) = plan_of(tmp_path, "lookup-search", grid={"core.layers": [1, 2]})
    assert one.has_paper_network and len(jax.eval_shape(start, two).weights["cell"]["cores"]) == 2


def test_list_gives_the_meanings_of_a_cores_settings(command, tmp_path):
    (tmp_path / "leaky.toml").write_text(f'extends = "gymnax-ppo"\n[settings]\ncore = "{__name__}:Leaky"')
    listed = command("list", tmp_path / "leaky.toml").out
    assert "\ncore.leak = 0.5 " in listed and "The share of the memory" in listed


def test_a_users_traced_setting_reaches_the_core_in_one_program(tmp_path):
    plan, (learner,) = plan_of(tmp_path, settings={"core": Careful}, grid={"core.leak": [0.25, 0.5]})
    check_unroll(learner.core, 4, learner.core_settings)
    leak = quick(lambda learner: learner.make_core(2, nnx.Rngs(0)).leak)
    assert plan.traced == ["core.leak"] and leak(learner) == 0.25


@pytest.mark.slow
def test_a_users_core_trains_with_its_traced_setting_and_is_restored_with_it(tmp_path):
    settings = {"core": Careful, "episodes": 3200, "batch_size": 16, "hidden_size": 8, "learning_rate": 0.02}
    settings |= {"arms": 2, "prior": "easy", "trials": 6, "evaluation_episodes": 500, "evaluate_every": 3200}
    grid = {"core.leak": [0.0, 0.5]}
    table = jaxcomp.sweep("a2c", tmp_path, task="bernoulli", seeds=1, settings=settings, grid=grid)
    deaf, hearing = table.sort_values("core.leak")["episode_return"]
    assert deaf < 3.3 and hearing > 4  # chance is 3
    assert jaxcomp.restore(tmp_path, 0, leak=0.0).agent.__self__.network.core.leak == 0


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    """The example's folder at a small size, with its loss off and on, and the settings that made it."""
    root, path = tmp_path_factory.mktemp("example"), [*sys.path]
    for suffix in ".py", ".toml":
        shutil.copy(EXAMPLE.with_suffix(suffix), root)
    settings = SMALL | {"total_steps": 128_000, "unroll": 20, "evaluation_episodes": 50, "keep_state": True}
    settings |= {"evaluate_every": 100}
    options = {"seeds": 1, "settings": settings, "grid": {"auxiliary_loss.weight": [0, 10]}}
    jaxcomp.sweep(root / EXAMPLE.name, root / "out", **options)
    yield root, options
    sys.path[:] = path
    del sys.modules["auxiliary"]


def test_the_example_learns_to_predict_the_hidden_task_and_has_curves(example):
    off, on = jaxcomp.load(example[0] / "out").sort_values("auxiliary_loss.weight").itertuples()
    # No constant beats the prior's variance.
    assert on.mean_auxiliary_loss < 0.07 < 1 / 12 < off.mean_auxiliary_loss
    assert on.best_arm_known > 0.5  # chance is a third
    curves = jaxcomp.load_curves(example[0] / "out")
    names = ["mean_auxiliary_loss", "best_arm_known", "entropy", "approximate_kl"]
    assert curves[names].notna().all(axis=None)
    assert len(EXAMPLE.with_suffix(".py").read_text().splitlines()) < 60


def test_environment_steps_count_on_when_a_continued_run_has_another_unroll():
    before = PPO(task=Bernoulli(trials=4), core="none", environments=4, unroll=4, **SMALL)
    state = start(before)
    state = state._replace(step=jnp.int32(10), carried=state.carried._replace(update_size=jnp.float32(8)))
    assert before.diagnostics(train(before, state, 3))["environment_steps"] == 10 * 8 + 3 * 16


@pytest.mark.slow
def test_environment_steps_count_on_through_from(example):
    root, options = example
    options = options | {"settings": options["settings"] | {"environments": 32}}
    table = jaxcomp.sweep(root / EXAMPLE.name, root / "more", start_from=root / "out", **options)
    assert list(table["environment_steps"]) == [256_000, 256_000]


def regret(outputs, batch):
    """A function, which reads `info`. Its gradient is that of the expected regret."""
    return outputs.policy.log_probability(batch.action) * batch.info["regret"], {"seen": batch.info["regret"]}


def test_a_grid_compares_a_loss_with_none(tmp_path):
    settings = {"trials": 3, "core": "none", "hidden_size": 4, "episodes": 8, "evaluation_episodes": 8}
    grid = {"auxiliary_loss": ["none", regret]}
    table = jaxcomp.sweep(Bernoulli, tmp_path, learner="a2c", seeds=2, settings=settings, grid=grid)
    for runs in table, jaxcomp.evaluate(tmp_path):
        assert len(runs) == 4 and (runs["status"] == "ok").all() and runs["episode_return"].notna().all()
    assert table["mean_auxiliary_loss"].isna().equals(table["auxiliary_loss"] == "none")
    assert "mean_auxiliary_loss" in jaxcomp.report(tmp_path).read_text()


def test_a_function_is_a_loss_for_a2c_too_and_at_weight_0_changes_nothing():
    schema = Schema({"learner": "a2c", "task": "bernoulli"}, given={"auxiliary_loss": [regret]})
    plain = {"trials": 3, "core": "none", "hidden_size": 4, "batch_size": 4}
    named = plain | {"auxiliary_loss": f"{__name__}:regret"}
    update = quick(
        lambda learner: learner.update(learner.init(jaxcomp.Keys(*jnp.uint32([[0, 1], [2, 3]]))), 0)
    )
    without, off, on = (
        update(schema.build(values, check=False))
        for values in (plain, *(named | {"auxiliary_loss.weight": weight} for weight in (0.0, 1.0)))
    )
    jax.tree.map(np.testing.assert_allclose, without.weights, off.weights)
    assert on.diagnostics["gradient_norm"] != off.diagnostics["gradient_norm"] and on.diagnostics["seen"] > 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "kernel", "task"),
    [
        ("gymnax-ppo", "xla", {"environment": "probes:Blind"}),
        ("gymnax-ppo", "fused", {"environment": "probes:Blind", "head_size": 8}),
        (
            "rl2-mdp",
            "fused",
            {"head_size": 8, "inner_episodes": 2, "epochs": 1, "minibatches": 1, "unroll": 0},
        ),
    ],
)
def test_a_killed_run_resumes_bit_for_bit_and_its_curves_have_the_diagnostics(tmp_path, name, kernel, task):
    settings = SMALL | task | {"total_steps": 10**6, "evaluate_every": 100}
    sweep = functools.partial(jaxcomp.sweep, name, seeds=1, settings=settings, kernel=kernel)
    flags = [flag for key, value in settings.items() for flag in ("--set", f"{key}={value}")]
    whole = sweep(tmp_path / "whole")
    out, env = tmp_path / "killed", {"JAXCOMP_CHECKPOINT_SECONDS": "0", "PYTHONPATH": str(TESTS)}
    process = launch("run", name, "--seeds", 1, "--kernel", kernel, "--out", out, *flags, **env)
    wait_for(lambda: any(out.glob("checkpoints/*@[0-9][0-9]*")), process)
    process.kill()
    finish(process, -9)
    assert jaxcomp.load(out).empty
    assert_frame_equal(sweep(out), whole, check_exact=True)
    curves = jaxcomp.load_curves(out)
    assert_frame_equal(curves, jaxcomp.load_curves(tmp_path / "whole"), check_exact=True)
    assert np.isfinite(curves[["entropy", "value_loss", "approximate_kl"]]).all(axis=None)


class Backwards(nnx.GRUCell):
    def __call__(self, carry, inputs, extra):
        return carry, inputs


class Growing(Leaky):
    def step(self, carry, inputs):
        return jnp.tile(carry, 2), inputs


class Hasty(Leaky):
    def unroll(self, carry, inputs, starts):
        return super().unroll(carry, inputs, jnp.zeros_like(starts))


class Careful(Leaky):
    def unroll(self, carry, inputs, starts):
        return super().unroll(carry, inputs, starts)


class Fixed(Leaky):
    leak = 0.1


def unfinished(learning_rate):
    raise NotImplementedError


def averaged(outputs, batch):
    return outputs.value.mean(), {}


def namesake(outputs, batch):
    return outputs.value, {"entropy": outputs.value}


class Branching(Leaky):
    def step(self, carry, inputs):
        return super().step(carry, inputs) if inputs[0] > 0 else (carry, carry)


class Counting(Leaky):
    def initial_carry(self):
        return super().initial_carry().astype(int)


class Impatient(Bernoulli):
    discount: float = traced(0.5)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"minibatches": 5, "environments": 32}, "minibatches=5 does not divide environments=32"),
        ({"total_steps": 10**15}, "Lower total_steps"),
        ({"core": "grew"}, "Choose from: gru, lru, lstm, none, rnn, slots, transformer"),
        ({"core.window": 8}, "Unknown setting 'core.window'"),
        ({"core": "transformer", "core.window": 0}, "'core.window' cannot be 0"),
        ({"core": "transformer", "core.heads": 5}, "core.heads=5 does not divide hidden_size=64"),
        ({"core": Backwards}, r"core '.*Backwards' does not fit .*'extra'.*\(carry, inputs\)"),
        ({"core": Growing}, "makes the carry"),
        ({"core": Counting}, "makes the carry .*int32.* into .*float32"),
        ({"core": Branching}, "Branching' does not fit: it is not jittable"),
        ({"core": Hasty}, "gives other outputs than its `step`"),
        ({"core": Fixed}, "Fixed.leak is a setting"),
        ({"core": nnx.Linear}, "core 'flax.nnx:Linear' does not fit"),
        ({"encoder": nnx.GRUCell}, "An encoder is a Flax module"),
        ({"optimiser": "adamm"}, "Did you mean 'adam"),
        ({"optimiser": optax.contrib.sophia}, "sophia' fails"),
        ({"optimiser": unfinished}, r"unfinished' fails \(NotImplementedError\)"),
        ({"optimiser": lambda rate: optax.sgd(rate)}, "at the top level"),
        ({"auxiliary_loss": averaged}, r"its loss has the shape \(\).*one value for each step"),
        ({"auxiliary_loss": namesake}, "Two metrics are named 'entropy'"),
    ],
)
def test_what_cannot_work_gets_one_message(tmp_path, settings, message):
    with pytest.raises(jaxcomp.UsageError, match=message):
        jaxcomp.sweep("ppo", tmp_path / "out", task="bernoulli", settings=settings)
    assert not (tmp_path / "out").exists()


def test_cores_in_one_grid_must_agree_on_a_setting_that_both_have(tmp_path):
    grid = {"core": ["transformer", Leaky]}
    with pytest.raises(jaxcomp.UsageError, match=r"two defaults for 'core\.window'"):
        plan_of(tmp_path, grid=grid)
    assert [x.core_settings.window for x in plan_of(tmp_path, grid=grid, settings={"window": 5})[1]] == [5, 5]


def test_a_tasks_own_discount_is_never_recorded_in_vain():
    A2C(task=Impatient(), discount=0.5).check()
    with pytest.raises(jaxcomp.UsageError, match="only the learner's counts"):
        A2C(task=Impatient()).check()


def test_the_tasks_steps_may_pass_2_to_the_31():
    assert PPO(task=Bernoulli(trials=4), environments=32, total_steps=10**10).steps == 10**10 // (32 * 4)
