"""The fitting loop: rounds of steps, with a progress bar, history and callbacks."""

import contextlib
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from tqdm.auto import tqdm

from jlpae._data import hosts
from jlpae._lpae.pools import Pools
from jlpae._lpae.problem import Problem
from jlpae._lpae.rounds import ROUND_STEPS, run_round
from jlpae._math.trees import Params
from jlpae._training.state import TrainInfo, TrainState

History = dict[str, np.ndarray]
Callback = Callable[[dict[str, float]], object]


class Run(NamedTuple):
    """How a fit is run, as opposed to what it fits."""

    seed: int
    devices: tuple[jax.Device, ...]
    callbacks: Sequence[Callback] = ()
    verbose: bool = False

    def progress(self, title: str, total: int = 1, unit: str = "step", **options: Any) -> tqdm:
        """A bar for one stage, which makes way for the next."""
        silent = not (self.verbose and hosts.is_first())
        return tqdm(
            desc=title, total=total, unit=unit, disable=silent, **{"leave": False, **options}
        )


class Outcome(NamedTuple):
    state: TrainState
    history: History
    stop_reason: str = "finished"  # or "callback", "interrupted" or "non-finite"
    failure: str = ""  # what was not finite

    @property
    def step(self) -> int:
        return int(self.state.step)

    @property
    def params(self) -> Params:
        return jax.device_get(self.state.params)


def untrained(problem: Problem, state: TrainState) -> Outcome:
    return Outcome(state, {name: np.zeros(0) for name in _record(problem, 0, None)})


def train(
    problem: Problem,
    now: Outcome,
    pools: Pools,
    run: Run,
    *,
    until: int,
    title: str,
    after_round: Callable[[Outcome], None] = lambda outcome: None,
) -> Outcome:
    """Go on up to step `until`. The state that comes back is that of a whole, sound round."""
    step = now.step
    rounds = range(step // ROUND_STEPS if step < until else until, math.ceil(until / ROUND_STEPS))
    with (
        run.progress(title, until, initial=step, leave=True) as bar,
        contextlib.closing(pools.for_rounds(rounds)) as stream,
    ):
        try:
            for pool in stream:
                count = min(ROUND_STEPS, until - step)
                state, info = run_round(problem, run.devices, now.state, pool, run.seed, count)
                step += count
                record = _record(problem, step, info)
                if failure := _not_finite(record, state):
                    return now._replace(stop_reason="non-finite", failure=failure)
                now = Outcome(state, {k: np.append(now.history[k], record[k]) for k in record})
                bar.set_postfix({name: record[name] for name in problem.constraints}, refresh=False)
                bar.update(count)
                after_round(now)
                answers = [callback(dict(record)) for callback in run.callbacks]
                # Every host asks, since a callback may have been given to only one of them.
                if hosts.anyone(any(map(_is_true, answers))) and step < until:
                    return now._replace(stop_reason="callback")
        except KeyboardInterrupt:
            return now._replace(stop_reason="interrupted")
    return now


def _is_true(answer: object) -> bool:
    """Not just truthy: a callback that ends in `file.write` returns a count."""
    is_boolean = isinstance(answer, bool) or getattr(answer, "dtype", None) == np.bool_
    return is_boolean and bool(answer)


def _record(problem: Problem, step: int, info: TrainInfo | None) -> dict[str, Any]:
    names = ["loss", "reconstruction"]
    if problem.graph is not None:
        names.append("topology")
    if problem.model.prior is not None:
        names.append("kl")
    record = {name: info and getattr(info, name) for name in names}
    weights = {
        f"{name}_multiplier": info and info.multipliers[name] for name in problem.constraints
    }
    return {"step": step, **record, **weights}


def _not_finite(record: dict[str, float], state: TrainState) -> str:
    """Name what is NaN or infinite, if anything is."""
    bad = [name for name, value in record.items() if not math.isfinite(value)]
    if bad:
        return "the " + " and the ".join([name for name in bad if name != "loss"] or bad)
    # The last step's update is not yet part of any loss.
    leaves = jax.device_get(jax.tree.leaves((state.params, state.raw_scale)))
    return "" if all(np.isfinite(leaf).all() for leaf in leaves) else "the gradient"
