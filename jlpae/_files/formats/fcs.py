"""Cytometers' FCS files, on their channels' linear scales."""

import re

import flowio
import numpy as np
import pandas as pd

from jlpae._files.table import Request, Sheet

# MACSQuant's HDR channels count time, events and volume.
_CLOCK = re.compile(r"time.*|hdr-.*|event ?(#|number|count)", re.IGNORECASE)
_LARGEST_TRANSFORMED = 20  # events that stay under this are not on a linear scale any more


def read(request: Request) -> Sheet:
    # Many cytometers give the end of the events one byte too late, in one place or in both.
    runs = flowio.read_multiple_data_sets(
        str(request.source), ignore_offset_error=True, ignore_offset_discrepancy=True
    )
    at = int(request.part("data set", [str(i + 1) for i in range(len(runs))], ["1"])) - 1
    run, offset = runs[at], sum(int(earlier.text["nextdata"]) for earlier in runs[:at])
    if run.events is None:
        run.events = _widened(run, str(request.source), offset)
    detectors, markers = run.pnn_labels, [marker.strip() for marker in run.pns_labels]
    # A model of an earlier release knows the detectors only.
    names = [
        marker if markers.count(marker) == 1 and marker and d not in request.names else d
        for d, marker in zip(detectors, markers, strict=True)
    ]
    clocks = [n for j, n in enumerate(names) if any(map(_CLOCK.fullmatch, (n, detectors[j])))]
    events = pd.DataFrame(run.as_array())
    if any(channel["pne"][0] or channel["png"] not in (0, 1) for channel in run.channels.values()):
        request.note("undid the channels' gain and log scale.")
    sheet = Sheet(events.copy(), names, clocks, as_written=lambda part: events[part.columns])
    if (spillover := _spillover(run, events)) is None and request.arcsinh is None:
        request.note("no spillover matrix applies, so no compensation. See --arcsinh.")
    if spillover is not None and request.compensate is not False:
        # What the detectors saw is the dyes' true signal times the spillover matrix.
        sheet.values[spillover.index] = np.linalg.solve(spillover.T, events[spillover.index].T).T
    return sheet._replace(aliases=detectors, is_raw=spillover is not None)


def _spillover(run: flowio.FlowData, events: pd.DataFrame) -> pd.DataFrame | None:
    """The file's matrix, unless its events were compensated or transformed before they were saved.

    Programs that do so rename the channels, mark the file as modified, or leave small numbers.
    """
    count, *cells = run.text.get("spillover", run.text.get("spill", "")).split(",")
    n = int(count) if count.strip().isdecimal() else 0
    detectors = pd.Index([name.strip() for name in run.pnn_labels])
    columns = detectors.get_indexer_for([name.strip() for name in cells[:n]])
    is_modified = run.text.get("originality", "").lower() == "datamodified"
    if not n or len(cells) < n + n * n or len(columns) != n or -1 in columns or is_modified:
        return None
    matrix = np.array(cells[n : n + n * n], float).reshape(n, n)
    is_linear = events[columns].abs().max(axis=None) > _LARGEST_TRANSFORMED
    is_usable = is_linear and np.linalg.matrix_rank(matrix) == n
    return pd.DataFrame(matrix, columns, columns) if is_usable else None


def _widened(run: flowio.FlowData, path: str, offset: int) -> np.ndarray:
    """FlowIO finds the events, but has no type for integers of three bytes."""
    widths, odd_bits = np.divmod([int(run.text[f"p{j}b"]) for j in sorted(run.channels)], 8)
    if odd_bits.any():
        raise ValueError("its numbers do not fill whole bytes; export it as FCS 3.1")
    start = offset + (run.header["data_start"] or int(run.text["begindata"]))
    rows = np.memmap(path, np.uint8, "r", start, (run.event_count, widths.sum()))
    order = 1 if run.text["byteord"].startswith("1") else -1
    channels = np.split(rows, widths.cumsum()[:-1], axis=1)
    numbers = np.column_stack([c[:, ::order] @ 256.0 ** np.arange(c.shape[1]) for c in channels])
    return numbers % 2 ** np.ceil(np.log2(run.pnr_values))  # higher bits are not part of a value
