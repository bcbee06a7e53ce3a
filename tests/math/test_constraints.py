import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from jlpae import Constraint, lagrange_multipliers, lagrangian


def algorithm_1(values, rules, alpha, delay):
    """Yield the multipliers and the loss of each step, with an objective of 7."""
    weights = {name: rule.initial for name, rule in rules.items()}
    waiting, averages = dict.fromkeys(rules, True), {}
    for step in values:
        for name, rule in rules.items():
            c = step[name] - rule.bound
            averages[name] = (1 - alpha) * averages.get(name, c) + alpha * c
            waiting[name] &= not c < 0
            if not (waiting[name] and rule.wait):
                grown = weights[name] * np.exp(rule.rate * averages[name])
                weights[name] = np.clip(grown, rule.minimum, rule.maximum)
        delay &= any(waiting.values())
        penalty = sum(weights[name] * (step[name] - rules[name].bound) for name in rules)
        yield dict(weights), penalty + (0 if delay else 7)


@pytest.mark.parametrize("wait", [False, True])
@pytest.mark.parametrize("delay", [False, True])
def test_updates_and_loss_follow_algorithm_1(wait, delay):
    rules = {
        "a": Constraint(0.5, 0.4, 2.0, maximum=5.0, wait=wait),
        "b": Constraint(-0.6, 0.3, wait=wait),
        "count": Constraint(0.9, 0.2, minimum=0.5, wait=wait),
    }
    values = [{"a": 1 + np.cos(t / 3), "b": np.cos(t / 9), "count": np.sin(t)} for t in range(60)]
    multipliers = lagrange_multipliers(rules, smoothing=0.3, delay_objective=delay)
    optimizer = optax.chain(optax.clip(1.0), multipliers, optax.adam(0.1))

    @jax.jit
    def step(state, now):
        return lagrangian(7.0, now, state), optimizer.update(0.0, state, constraints=now)[1]

    state = optimizer.init(0.0)
    for now, (weights, loss) in zip(values, algorithm_1(values, rules, 0.3, delay), strict=True):
        found, state = step(state, now)
        assert found == pytest.approx(loss, rel=1e-4, abs=1e-4)
        assert optax.tree.get(state, "MultiplierState").multipliers == pytest.approx(weights, 1e-4)


def test_finds_the_known_solution_and_multipliers():
    # min |w|² with w0 + w1 ≥ 2 and w0 ≤ 5 has w = (1, 1), with multipliers 2 and 0.
    optimizer = optax.chain(lagrange_multipliers({"sum": -2.0, "slack": 5.0}), optax.sgd(0.1))

    def step(_, carry):
        def loss_fn(w):
            values = {"sum": -w.sum(), "slack": w[0]}
            return lagrangian((w**2).sum(), values, carry[1]), values

        gradient, values = jax.grad(loss_fn, has_aux=True)(carry[0])
        update, state = optimizer.update(gradient, carry[1], constraints=values)
        return carry[0] + update, state

    w, state = jax.lax.fori_loop(0, 2000, step, (jnp.zeros(2), optimizer.init(jnp.zeros(2))))
    np.testing.assert_allclose(w, 1, atol=1e-3)
    assert state[0].multipliers == pytest.approx({"sum": 2, "slack": 0}, abs=1e-2)


def test_a_multiplier_survives_nan_and_comes_back_from_underflow():
    multipliers = lagrange_multipliers({"a": Constraint(0.0, 1.0, minimum=0.0)}, smoothing=1)
    state = multipliers.init(())
    for value in [np.nan, -500.0, np.inf, 501.0]:
        state = jax.jit(multipliers.update)((), state, constraints={"a": value})[1]
    assert state.multipliers["a"] == pytest.approx(np.e)


def test_mistakes_are_named():
    state = lagrange_multipliers({"a": 1.0}).init(())
    with pytest.raises(ValueError, match=r"are \['a'\], but values came for \['b'\]"):
        lagrangian(0.0, {"b": 1.0}, state)
    with pytest.raises(ValueError, match="but its bound has"):
        lagrangian(0.0, {"a": np.ones(2)}, state)
    with pytest.raises(ValueError, match="must contain lagrange_multipliers"):
        lagrangian(0.0, {"a": 1.0}, optax.adam(0.1).init(0.0))
    with pytest.raises(ValueError, match="rate of 'a'"):
        lagrange_multipliers({"a": Constraint(1.0, rate=-1)})
    with pytest.raises(ValueError, match="initial <= maximum"):
        lagrange_multipliers({"a": Constraint(1.0, maximum=0.5)})
