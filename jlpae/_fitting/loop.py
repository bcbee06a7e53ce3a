"""The fitting loop: rounds of steps, with a progress bar, history, callbacks and checkpoints."""

import contextlib
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from tqdm.auto import tqdm

from jlpae._fitting import checkpoints, hosts
from jlpae._fitting.pools import Pools
from jlpae._fitting.recipes import Plan
from jlpae._fitting.rounds import ROUND_STEPS, run_round
from jlpae._support.atomic import PathLike
from jlpae._training.trainer import TrainInfo, TrainState

History = dict[str, np.ndarray]
Callback = Callable[[dict[str, float]], Any]


class Outcome(NamedTuple):
    state: TrainState
    history: History
    stop_reason: str  # "finished", "callback", "interrupted" or "non-finite"
    failure: str = ""  # what was not finite


def train(
    plan: Plan,
    devices: tuple[Any, ...],
    state: TrainState,
    pools: Pools,
    *,
    seed: int,
    until: int,
    history: History | None = None,
    callbacks: Sequence[Callback] = (),
    checkpoint_dir: PathLike | None = None,
    checkpoint_every: int = 1,
    progress: str | None = None,
) -> Outcome:
    """Train up to step `until`. The state that comes back is that of a whole, sound round."""
    if history is None:
        history = {name: np.zeros(0) for name in _record(plan, 0, None)}
    now = Outcome(state, history, "finished")
    step = saved = int(state.step)
    rounds = range(step // ROUND_STEPS if step < until else until, math.ceil(until / ROUND_STEPS))
    silent = progress is None or not hosts.is_first()
    with (
        tqdm(desc=progress, total=until, initial=step, unit="step", disable=silent) as bar,
        contextlib.closing(pools.for_rounds(rounds)) as stream,
    ):
        try:
            for pool in stream:
                count = min(ROUND_STEPS, until - step)
                state, info = run_round(plan, devices, now.state, pool, seed, count)
                step += count
                record = _record(plan, step, info)
                if failure := _not_finite(record, state):
                    now = now._replace(stop_reason="non-finite", failure=failure)
                    break
                longer = {name: np.append(now.history[name], record[name]) for name in record}
                now = Outcome(state, longer, "finished")
                bar.set_postfix({name: record[name] for name in plan.constraints}, refresh=False)
                bar.update(count)
                if checkpoint_dir is not None and step - saved >= checkpoint_every:
                    checkpoints.save(checkpoint_dir, saved := step, now.state, now.history)
                answers = [callback(dict(record)) for callback in callbacks]
                if callbacks and hosts.anyone(any(map(_is_true, answers))) and step < until:
                    now = now._replace(stop_reason="callback")
                    break
        except KeyboardInterrupt:
            now = now._replace(stop_reason="interrupted")
    if checkpoint_dir is not None and int(now.state.step):
        checkpoints.save(checkpoint_dir, int(now.state.step), now.state, now.history)
    return now


def _is_true(answer: Any) -> bool:
    """Not just truthy: a callback that ends in `file.write` returns a count."""
    is_boolean = isinstance(answer, bool) or getattr(answer, "dtype", None) == np.bool_
    return is_boolean and bool(answer)


def _record(plan: Plan, step: int, info: TrainInfo | None) -> dict[str, Any]:
    names = ["loss", "reconstruction"]
    names += ["topology"] * (plan.graph is not None) + ["kl"] * (plan.model.prior is not None)
    record = {name: info and getattr(info, name) for name in names}
    weights = {f"{name}_multiplier": info and info.multipliers[name] for name in plan.constraints}
    return {"step": step, **record, **weights}


def _not_finite(record: dict[str, float], state: TrainState) -> str:
    """Name what is NaN or infinite, if anything is."""
    bad = [name for name, value in record.items() if not math.isfinite(value)]
    if bad:
        return "the " + " and the ".join([name for name in bad if name != "loss"] or bad)
    # The last step's update is not yet part of any loss.
    leaves = jax.device_get(jax.tree.leaves((state.params, state.raw_scale)))
    return "" if all(np.isfinite(leaf).all() for leaf in leaves) else "the gradient"
