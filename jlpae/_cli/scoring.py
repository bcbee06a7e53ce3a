"""Novelty: scores, the threshold that gives a false-alarm rate, and flags."""

from pathlib import Path

import numpy as np
import pandas as pd

from jlpae._cli.flags import Reading
from jlpae._cli.messages import say
from jlpae._cli.models import RATES, Model
from jlpae._cli.outputs import write_result
from jlpae._files.table import Table
from jlpae._files.table.results import Result
from jlpae._support.errors import InputError
from jlpae._support.thresholds import check_enough, is_rough, thresholds, uncertainty

_HOW_TO_GET_ENOUGH = "Pass more with --calibrate, or a larger --false-alarm-rate."
_HOW_TO_CALIBRATE = "Pass --calibrate with ordinary rows that are new to it, or fit with --holdout."


def score(
    model: Model, table: Table, output: Path, cut: float | None, rate: float, alert: float | None
) -> int:
    """Rows under the threshold `cut` are novel. More than the share `alert` of them is status 1."""
    if cut is None and alert is not None:
        raise InputError(f"The model has no threshold for --alert-above. {_HOW_TO_CALIBRATE}")
    scores = model.estimator.score_samples(table.X)
    columns = pd.DataFrame({"score": scores} | ({} if cut is None else {"novel": scores < cut}))
    write_result(output, Result("scores", columns, scores, table.carried))
    if cut is None:
        say(f"warning: The model has no threshold, so no row is flagged. {_HOW_TO_CALIBRATE}")
        return 0
    share = columns["novel"].mean()
    say(
        f"Flagged {columns['novel'].sum():,} of {len(table):,} rows ({share:.1%}) for a score "
        f"under {cut:.6g}. The false-alarm rate is set to {rate:.1%}."
    )
    if is_alert := alert is not None and share > alert:
        say(f"alert: More than {alert:.1%} of the rows are novel.")
    return int(is_alert)


def threshold(model: Model, rate: float, calibrate: str | None, reading: Reading) -> float | None:
    record, scores = model.record, getattr(model.estimator, "held_out_scores_", ())
    n_scored = record.n_scored if record.thresholds else 0
    # The estimator's own scores come first: it keeps a row's replicates out of training with it.
    is_recorded = n_scored > len(scores) and (not len(scores) or is_rough(len(scores), rate))
    if calibrate:
        ordinary = model.read([calibrate], reading._replace(label=None, labels=None))
        if model.was_fitted_on(ordinary):
            say(f"The model was fitted on {calibrate}, so its own threshold is used instead.")
        else:
            scores, is_recorded = model.estimator.score_samples(ordinary.X), False
    if not (n_rows := n_scored if is_recorded else len(scores)):
        return None
    check_enough(n_rows, rate, _HOW_TO_GET_ENOUGH)
    if is_recorded and model.is_autoencoder and not record.n_held_out:
        say(
            "warning: An earlier release took this threshold from the training rows, so far more "
            f"than {rate:.1%} of ordinary new rows may be flagged. Fit again, or pass --calibrate."
        )
    else:
        say(uncertainty(n_rows, rate))
    if is_recorded:
        return float(np.interp(rate, RATES, record.thresholds))
    return thresholds(np.asarray(scores), [rate])[0]
