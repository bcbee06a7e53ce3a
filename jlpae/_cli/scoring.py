"""Novelty: scores, the threshold that gives a false-alarm rate, and flags."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from jlpae._cli import outputs
from jlpae._cli.flags import Reading
from jlpae._cli.messages import say
from jlpae._cli.models import Model
from jlpae._cli.record import RATES, fingerprint
from jlpae._cli.replacing import check_outputs
from jlpae._files.writing import Result, check_output
from jlpae._support.errors import InputError
from jlpae._support.thresholds import check_enough, is_rough, thresholds, uncertainty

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
    check_outputs([(output, "scores")], [path, *data, calibrate, reading.labels])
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
    record, scores = model.record, np.asarray(getattr(model.estimator, "held_out_scores_", ()))
    ordinary = calibrate and model.read([calibrate], reading._replace(label=None, labels=None))
    if ordinary and fingerprint(ordinary) == record.fingerprint:
        say(f"The model was fitted on {calibrate}, so its own threshold is used instead.")
        ordinary = None
    if ordinary:
        scores = model.estimator.score_samples(ordinary.values)
    # The estimator's own come first: it keeps a row's replicates out of training with it.
    elif record.n_scored > len(scores) and (not len(scores) or is_rough(len(scores), rate)):
        return _recorded_threshold(model, rate)
    elif not len(scores):
        return None
    check_enough(len(scores), rate, _HOW_TO_GET_ENOUGH)
    say(uncertainty(len(scores), rate))
    return thresholds(scores, [rate])[0]


def _recorded_threshold(model: Model, rate: float) -> float | None:
    """That of `fit --holdout`. Without that flag, release 0.1 scored the training rows."""
    record = model.record
    if not record.thresholds:
        return None
    check_enough(record.n_scored, rate, _HOW_TO_GET_ENOUGH)
    if record.n_held_out or not model.is_autoencoder:
        say(uncertainty(record.n_scored, rate))
    else:
        say(
            "warning: An earlier release took this threshold from the training rows, so far more "
            f"than {rate:.1%} of ordinary new rows may be flagged. Fit again, or pass --calibrate."
        )
    return float(np.interp(rate, RATES, record.thresholds))
