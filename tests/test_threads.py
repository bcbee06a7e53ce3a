"""A call leaves the process's warning filters alone, also beside other calls."""

import functools
import warnings
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest
from small import ROWS, quietly, small

import jlpae

TABLE = pd.DataFrame(ROWS, columns=list("abcdefgh"))
CLASSES = ROWS[:, 0] > 0
CALLS = {
    "evaluate": lambda model, rows: model.evaluate(rows, CLASSES),
    "transfer": lambda model, rows: jlpae.transfer_labels(
        model, rows, CLASSES, rows[:9], false_alarm_rate=0.2
    ).confidence.tolist(),
}


@functools.cache
def model():
    return quietly(small(), TABLE)


@pytest.mark.parametrize("name", CALLS)
def test_threads_agree_say_nothing_and_silence_nothing(name):
    call = functools.partial(CALLS[name], model())
    alone = call(TABLE)
    with warnings.catch_warnings(record=True, action="always") as heard:
        before = list(warnings.filters)
        with ThreadPoolExecutor(4) as pool:
            assert list(pool.map(call, [TABLE] * 16)) == [alone] * 16
        assert warnings.filters == before
        warnings.warn("later", stacklevel=1)
    assert [str(warning.message) for warning in heard] == ["later"]
    assert list(model().feature_names_in_) == list("abcdefgh")


def test_judging_rows_on_another_scale_is_silent_and_placing_them_is_not():
    with warnings.catch_warnings(action="error"):
        model().evaluate(1000 * TABLE, CLASSES)
    with pytest.warns(jlpae.FitWarning, match="another scale"):
        model().transform(1000 * TABLE)
