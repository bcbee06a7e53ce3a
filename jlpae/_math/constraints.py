"""The exponential method of multipliers (Algorithm 1), as an optax transformation."""

import itertools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jax.typing import ArrayLike

from jlpae._math.arguments import is_known
from jlpae._math.trees import PyTree
from jlpae._support.errors import InputError, check_number

Number = float | Array
Bound = Number | Callable[[Array], ArrayLike]

# At the default rate, a violation of 1 brings λ back from its floor in 700 steps.
_FLOOR_SHARE = 1e-3


class Constraint(NamedTuple):
    """The requirement `value <= bound`, and how its multiplier λ moves.

    Attributes
    ----------
    bound : float, array or optax schedule
        ξ, in the unit of the value. A schedule maps the number of updates so far to a bound.
        A value that is a vector needs a bound of its shape, and gets a λ for each entry.
    rate : float
        η. Each step multiplies λ by exp(η ĉ), where ĉ is the moving average of `value - bound`.
        About 0.01 divided by the size of the value is a good start.
    initial, minimum, maximum : float
        λ starts at `initial` and is clipped to the other two. The default `minimum` is a
        thousandth of `initial`, so that λ comes back soon however long the constraint was slack.
    wait : bool
        Hold λ at `initial` until the constraint is first met, as Algorithm 1 does. If the bound
        is out of reach at that weight, λ then never moves.
    """

    bound: Bound
    rate: Number = 0.01
    initial: Number = 1.0
    minimum: Number | None = None
    maximum: Number = 1e4
    wait: bool | Array = False


class MultiplierState(NamedTuple):
    """Read it with ``optax.tree.get(opt_state, "MultiplierState")``. Dicts are by constraint."""

    log_multipliers: dict[str, Array]  # a float32 product would underflow to 0 and stay there
    violations: dict[str, Array]  # ĉ
    ever_met: dict[str, Array]
    objective_on: Array
    # A copy of the next step's settings, so that `lagrangian` needs nothing but the state.
    rules: dict[str, Any]
    smoothing: Array
    n_updates: Array  # not `count`, which `optax.tree.get` would find beside Adam's

    @property
    def multipliers(self) -> dict[str, Array]:
        return {name: jnp.exp(value) for name, value in self.log_multipliers.items()}


def lagrange_multipliers(
    constraints: Mapping[str, Constraint | Bound],
    *,
    smoothing: Number = 0.05,
    delay_objective: bool | Array = False,
) -> optax.GradientTransformationExtraArgs:
    """Keep one Lagrange multiplier for each named constraint.

    Gradients pass through unchanged. Call ``update(..., constraints=values)`` with the values
    that the loss gave to `lagrangian`. A value that is not finite leaves its multiplier alone.
    Chain this outside `optax.MultiSteps`, which would keep only the last micro-batch's values.

    Any number may be traced. One that is changed under `optax.inject_hyperparams` takes effect in
    the next `update`, and `lagrangian` sees it from then on.

    Parameters
    ----------
    constraints : mapping from name to `Constraint`, or to just its bound
        A bare bound gets the rate 0.01, which suits values of about 1.
    smoothing : float in (0, 1]
        α, the newest value's weight in the moving average.
    delay_objective : bool
        Leave the objective out until every constraint has been met once (`InitialPhaseKL`).

    Returns
    -------
    optax transformation
        ``optax.tree.get(opt_state, "MultiplierState").multipliers`` gives each λ by name.

    Examples
    --------
    Minimise w² subject to 1 - w ≤ 0:

    >>> optimizer = optax.chain(lagrange_multipliers({"floor": 0.0}), optax.sgd(0.1))
    >>> def loss_fn(w, state):
    ...     values = {"floor": 1 - w}
    ...     return lagrangian(w**2, values, state), values
    >>> @jax.jit
    ... def step(w, state):
    ...     gradient, values = jax.grad(loss_fn, has_aux=True)(w, state)
    ...     update, state = optimizer.update(gradient, state, constraints=values)
    ...     return w + update, state
    >>> w, state = jnp.zeros(()), optimizer.init(0.0)
    >>> for _ in range(1000):
    ...     w, state = step(w, state)
    >>> round(float(w), 2)
    1.0
    """
    _check_if_known("smoothing", smoothing, high=1)
    rules = {name: _as_rule(rule) for name, rule in constraints.items()}
    for name, rule in rules.items():
        _check_rule(name, rule)

    def init(params: optax.Params) -> MultiplierState:
        arrays = {name: _at(rule, jnp.int32(0)) for name, rule in rules.items()}
        zeros = {name: jnp.zeros_like(rule.bound) for name, rule in arrays.items()}
        return MultiplierState(
            log_multipliers={name: zeros[name] + jnp.log(arrays[name].initial) for name in rules},
            violations=zeros,
            ever_met=optax.tree.zeros_like(zeros, bool),
            objective_on=jnp.logical_not(delay_objective),
            rules=arrays,
            smoothing=jnp.float32(smoothing),
            n_updates=jnp.int32(0),
        )

    def update(
        updates: optax.Updates,
        state: MultiplierState,
        params: optax.Params | None = None,
        *,
        constraints: Mapping[str, ArrayLike],
        **for_others: PyTree,
    ) -> tuple[optax.Updates, MultiplierState]:
        state = with_rules(state, rules)._replace(smoothing=jnp.float32(smoothing))
        state = _advance(state, constraints)
        state = state._replace(n_updates=optax.safe_increment(state.n_updates))
        return updates, with_rules(state, rules)

    return optax.GradientTransformationExtraArgs(init, update)


def lagrangian(
    objective: ArrayLike, constraints: Mapping[str, ArrayLike], state: optax.OptState
) -> Array:
    """The loss to differentiate: objective + Σ λ (value - bound).

    As in Algorithm 1, λ has already taken this step's values into account. It carries no gradient.

    Parameters
    ----------
    objective : scalar
    constraints : mapping from name to scalar or array
        The measured value of each constraint.
    state : optax state
        That of `lagrange_multipliers`, or of any optimiser that contains it.
    """
    now = _advance(find_multipliers(state), constraints)
    loss = jnp.where(now.objective_on, objective, 0)
    for name, multiplier in now.multipliers.items():
        loss += (multiplier * (constraints[name] - now.rules[name].bound)).sum()
    return loss


def find_multipliers(state: optax.OptState) -> MultiplierState:
    nodes = jax.tree.leaves(state, is_leaf=lambda node: isinstance(node, MultiplierState))
    found = [node for node in nodes if isinstance(node, MultiplierState)]
    if len(found) != 1:
        raise InputError("The optimiser must contain lagrange_multipliers exactly once.")
    return found[0]


def with_rules(state: MultiplierState, rules: Mapping[str, Constraint | Bound]) -> MultiplierState:
    """`state`, with `rules` as they stand at its step."""
    return state._replace(rules={name: _at(rule, state.n_updates) for name, rule in rules.items()})


def _as_rule(given: Constraint | Bound) -> Constraint:
    rule = given if isinstance(given, Constraint) else Constraint(given)
    return rule._replace(minimum=_FLOOR_SHARE * rule.initial) if rule.minimum is None else rule


def _at(given: Constraint | Bound, n_updates: Array) -> Any:
    """A `Constraint` of arrays."""
    bound, *numbers, wait = _as_rule(given)
    now = bound(n_updates) if callable(bound) else bound
    return Constraint._make([*map(jnp.float32, [now, *numbers]), jnp.bool_(wait)])


def _advance(state: MultiplierState, values: Mapping[str, ArrayLike]) -> MultiplierState:
    if not set(values) == set(state.rules) == set(state.violations):
        raise InputError(
            f"The constraints are {sorted(state.rules)}, but values came for {sorted(values)}, "
            f"and init was called for {sorted(state.violations)}."
        )
    logs, violations, ever_met = {}, {}, {}
    weight = jnp.where(state.n_updates > 0, state.smoothing, 1)
    for name, rule in state.rules.items():
        if (shape := jnp.shape(values[name])) != rule.bound.shape:
            raise InputError(
                f"The value of {name!r} has shape {shape}, but its bound has {rule.bound.shape}. "
                f"For a multiplier on each entry, give the bound as jnp.full({shape}, bound)."
            )
        violation = jax.lax.stop_gradient(jnp.float32(values[name])) - rule.bound
        finite = jnp.isfinite(violation)
        average = (1 - weight) * state.violations[name] + weight * violation
        violations[name] = jnp.where(finite, average, state.violations[name])
        ever_met[name] = state.ever_met[name] | (finite & (violation < 0))
        moved = state.log_multipliers[name] + rule.rate * average
        moved = jnp.clip(moved, jnp.log(rule.minimum), jnp.log(rule.maximum))
        moving = finite & (ever_met[name] | ~rule.wait)
        logs[name] = jnp.where(moving, moved, state.log_multipliers[name])
    objective_on = state.objective_on | jnp.array([m.all() for m in ever_met.values()], bool).all()
    return state._replace(
        log_multipliers=logs, violations=violations, ever_met=ever_met, objective_on=objective_on
    )


def _check_rule(name: str, rule: Constraint) -> None:
    """Traced numbers cannot be checked, and are taken on trust."""
    if not callable(rule.bound):
        _check_if_known(f"The bound of {name!r}", rule.bound, low=-jnp.inf)
    _check_if_known(f"The rate of {name!r}", rule.rate, closed=True)
    _check_if_known(f"The initial multiplier of {name!r}", rule.initial)
    limits = (0, rule.minimum, rule.initial, rule.maximum)
    known = [np.float32(limit) for limit in limits if is_known(limit)]
    if not all(np.all(low <= high) for low, high in itertools.pairwise(known)):
        raise InputError(f"The multiplier of {name!r} needs 0 <= minimum <= initial <= maximum.")


def _check_if_known(name: str, value: Number, **limits: Any) -> None:
    for number in np.ravel(value).tolist() if is_known(value) else ():
        check_number(name, number, **limits)
