"""The exponential method of multipliers (Algorithm 1), as an optax transformation."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.typing import ArrayLike

from jlpae._support.errors import check_number


class Constraint(NamedTuple):
    """The requirement `value <= bound`, and how its multiplier λ moves.

    Attributes
    ----------
    bound : float
        ξ.
    rate : float
        η. Each step multiplies λ by exp(η ĉ), where ĉ is the moving average of `value - bound`.
        About 0.01 divided by the size of the value is a good start.
    initial, minimum, maximum : float
        λ starts at `initial` and is clipped to the other two.
    wait : bool
        Hold λ at `initial` until the constraint is first met, as Algorithm 1 does. If the bound
        is out of reach at that weight, λ then never moves.
    """

    bound: Any
    rate: Any = 0.01
    initial: Any = 1.0
    minimum: Any = 0.0
    maximum: Any = 1e4
    wait: Any = False


class MultiplierState(NamedTuple):
    """Read it with ``optax.tree.get(opt_state, "MultiplierState")``. Dicts are by constraint."""

    log_multipliers: dict[str, Array]  # a float32 product would underflow to 0 and stay there
    violations: dict[str, Array]  # ĉ
    ever_met: dict[str, Array]
    averaging: dict[str, Array]  # whether ĉ has seen a value
    objective_on: Array
    # The settings travel with the state, so that `lagrangian` needs nothing else.
    rules: dict[str, Constraint]
    smoothing: Array

    @property
    def multipliers(self) -> dict[str, Array]:
        return {name: jnp.exp(value) for name, value in self.log_multipliers.items()}


def lagrange_multipliers(
    constraints: Mapping[str, Constraint | float],
    *,
    smoothing: float = 0.05,
    delay_objective: bool = False,
) -> optax.GradientTransformationExtraArgs:
    """Keep one Lagrange multiplier for each named constraint.

    Gradients pass through unchanged. Call ``update(..., constraints=values)`` with the values
    that the loss gave to `lagrangian`. A value that is not finite leaves its multiplier alone.
    Chain this outside `optax.MultiSteps`, which would keep only the last micro-batch's values.

    Parameters
    ----------
    constraints : mapping from name to `Constraint`, or to just its bound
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
    check_number("smoothing", smoothing, high=1)
    rules = {name: _checked(name, rule) for name, rule in constraints.items()}

    def init(params: optax.Params) -> MultiplierState:
        arrays = {
            name: Constraint(*map(jnp.float32, rule))._replace(wait=jnp.bool_(rule.wait))
            for name, rule in rules.items()
        }
        return MultiplierState(
            log_multipliers={name: jnp.log(rule.initial) for name, rule in arrays.items()},
            violations={name: jnp.float32(0) for name in rules},
            ever_met={name: jnp.bool_(False) for name in rules},
            averaging={name: jnp.bool_(False) for name in rules},
            objective_on=jnp.bool_(not delay_objective),
            rules=arrays,
            smoothing=jnp.float32(smoothing),
        )

    def update(
        updates: optax.Updates,
        state: MultiplierState,
        params: optax.Params | None = None,
        *,
        constraints: Mapping[str, ArrayLike],
        **for_others: Any,
    ) -> tuple[optax.Updates, MultiplierState]:
        return updates, _advance(state, constraints)

    return optax.GradientTransformationExtraArgs(init, update)


def lagrangian(
    objective: ArrayLike, constraints: Mapping[str, ArrayLike], state: optax.OptState
) -> Array:
    """The loss to differentiate: objective + Σ λ (value - bound).

    As in Algorithm 1, λ has already taken this step's values into account. It carries no gradient.

    Parameters
    ----------
    objective : scalar
    constraints : mapping from name to scalar
        The measured value of each constraint.
    state : optax state
        That of `lagrange_multipliers`, or of any optimiser that contains it.
    """
    now = _advance(find_multipliers(state), constraints)
    loss = jnp.where(now.objective_on, objective, 0)
    for name, multiplier in now.multipliers.items():
        loss += multiplier * (constraints[name] - now.rules[name].bound)
    return loss


def find_multipliers(state: optax.OptState) -> MultiplierState:
    def is_ours(node: Any) -> bool:
        return isinstance(node, MultiplierState)

    found = list(filter(is_ours, jax.tree.leaves(state, is_leaf=is_ours)))
    if len(found) != 1:
        raise ValueError(
            f"The optimiser must contain lagrange_multipliers once, not {len(found)} times."
        )
    return found[0]


def _advance(state: MultiplierState, values: Mapping[str, ArrayLike]) -> MultiplierState:
    if set(values) != set(state.rules):
        raise ValueError(
            f"The constraints are {sorted(state.rules)}, but values came for {sorted(values)}."
        )
    logs, violations, ever_met, averaging = {}, {}, {}, {}
    for name, rule in state.rules.items():
        if jnp.shape(values[name]) != ():
            raise ValueError(
                f"The value of {name!r} must be a scalar, not of shape {jnp.shape(values[name])}."
            )
        violation = jax.lax.stop_gradient(jnp.float32(values[name])) - rule.bound
        finite = jnp.isfinite(violation)
        weight = jnp.where(state.averaging[name], state.smoothing, 1)
        average = (1 - weight) * state.violations[name] + weight * violation
        violations[name] = jnp.where(finite, average, state.violations[name])
        averaging[name] = state.averaging[name] | finite
        ever_met[name] = state.ever_met[name] | (finite & (violation < 0))
        moved = state.log_multipliers[name] + rule.rate * average
        moved = jnp.clip(moved, jnp.log(rule.minimum), jnp.log(rule.maximum))
        moving = finite & (ever_met[name] | ~rule.wait)
        logs[name] = jnp.where(moving, moved, state.log_multipliers[name])
    objective_on = state.objective_on | jnp.array(list(ever_met.values()), bool).all()
    return MultiplierState(
        logs, violations, ever_met, averaging, objective_on, state.rules, state.smoothing
    )


def _checked(name: str, rule: Constraint | float) -> Constraint:
    rule = rule if isinstance(rule, Constraint) else Constraint(rule)
    if any(isinstance(field, jax.core.Tracer) for field in rule):
        return rule
    rule = Constraint(*(field.item() if isinstance(field, Array) else field for field in rule))
    check_number(f"The bound of {name!r}", rule.bound, low=-jnp.inf)
    check_number(f"The rate of {name!r}", rule.rate, closed=True)
    check_number(f"The initial multiplier of {name!r}", rule.initial)
    if not 0 <= rule.minimum <= rule.initial <= rule.maximum:
        raise ValueError(f"The multiplier of {name!r} needs 0 <= minimum <= initial <= maximum.")
    return rule
