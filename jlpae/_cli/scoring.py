"""Novelty: scores, the threshold that gives a false-alarm rate, and flags."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from jlpae._cli import outputs
from jlpae._cli.flags import Reading
from jlpae._cli.messages import say
from jlpae._cli.models import Model
from jlpae._cli.record import RATES
from jlpae._files.writing import Result, check_output
from jlpae._support.errors import InputError
from jlpae._support.thresholds import check_enough, thresholds, uncertainty

_HOW_TO_GET_ENOUGH = "Pass more with --calibrate, or a larger --false-alarm-rate."
_HOW_TO_CALIBRATE = "Pass --calibrate with ordinary rows that are new to it, or fit with --holdout."


def score(
    path: Path,
    data: Sequence[str],
    reading: Reading,
    output: Path,
    rate: float,
    calibrate: str | None,
    alert_above: float | None,
) -> int:
    outputs.check_apart([output], [path, *data, calibrate, reading.labels])
    check_output(output)
    model = Model.load(path)
    threshold = _threshold(model, rate, calibrate, reading)
    if threshold is None and alert_above is not None:
        raise InputError(f"The model has no threshold for --alert-above. {_HOW_TO_CALIBRATE}")
    table = model.read(data, reading)
    scores = model.estimator.score_samples(table.values)
    columns = pd.DataFrame({"score": scores})
    if threshold is None:
        say(f"warning: The model has no threshold, so no row is flagged. {_HOW_TO_CALIBRATE}")
    else:
        columns["novel"] = scores < threshold
    outputs.write_result(output, Result("scores", columns, scores, table.carried))
    if threshold is None:
        return 0
    share = columns["novel"].mean()
    say(
        f"Flagged {columns['novel'].sum():,} of {len(table):,} rows ({share:.1%}) for a score "
        f"under {threshold:.6g}. The false-alarm rate is set to {rate:.1%}."
    )
    if alert_above is not None and share > alert_above:
        say(f"alert: More than {alert_above:.1%} of the rows are novel.")
        return 1
    return 0


def _threshold(model: Model, rate: float, calibrate: str | None, reading: Reading) -> float | None:
    record = model.record
    if calibrate is not None:
        ordinary = model.read([calibrate], reading._replace(label=None, labels=None))
        check_enough(len(ordinary), rate, _HOW_TO_GET_ENOUGH)
        say(uncertainty(len(ordinary), rate))
        return thresholds(model.estimator.score_samples(ordinary.values), [rate])[0]
    if not record.thresholds:
        return None
    check_enough(record.n_scored, rate, _HOW_TO_GET_ENOUGH)
    if record.n_held_out:
        say(uncertainty(record.n_scored, rate))
    else:
        say(
            "warning: The threshold comes from the model's training rows, which it knows best, so "
            f"more than {rate:.1%} of ordinary new rows may be flagged. {_HOW_TO_CALIBRATE}"
        )
    return float(np.interp(rate, RATES, record.thresholds))
