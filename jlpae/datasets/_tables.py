"""Data sets whose rows are measurements with named columns."""

import numpy as np

from jlpae._files.amc import parse_amc, wrap_degrees
from jlpae._support.atomic import PathLike
from jlpae._support.errors import InputError
from jlpae.datasets._common import Dataset, find, reading

# The root is where the person stands, not a pose; the other four never move.
_DROPPED_JOINTS = ("root_", "rclavicle_", "lclavicle_", "rfingers_", "lfingers_")
_MOVEMENTS = {
    f"{subject}_{trial:02}": movement
    for movement, subject, trials in [
        ("walking", 35, range(1, 17)),
        ("jogging", 35, range(17, 27)),
        ("balancing", 49, range(18, 21)),
        ("kicking", 74, range(3, 7)),
        ("punching", 143, [23]),
    ]
    for trial in trials
}
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")


def mocap(folder: PathLike | None = None) -> Dataset:
    """CMU motion capture: 50 joint angles a frame, each scaled to [0, 1].

    Reads every ``cmu_mocap/*.amc`` in `folder` (default: ``JLPAE_DATA``), in the order of their
    names. `labels` is the movement and `sources` the recording.
    """
    paths = find(folder, "cmu_mocap", "*.amc")
    recordings = [parse_amc(path.read_text("latin-1"), path) for path in paths]
    names = recordings[0][1]
    for path, (_, other_names, _) in zip(paths, recordings, strict=True):
        if other_names != names:
            raise InputError(f"{path} has other joints than {paths[0]}.")
    kept = [i for i, name in enumerate(names) if not name.startswith(_DROPPED_JOINTS)]
    angles = wrap_degrees(np.concatenate([values[:, kept] for values, _, _ in recordings]))
    spread = np.ptp(angles, axis=0)
    scaled = (angles - angles.min(axis=0)) / np.where(spread > 0, spread, 1)
    lengths = [len(values) for values, _, _ in recordings]
    return Dataset(
        scaled.astype(np.float32),
        labels=np.repeat([_MOVEMENTS.get(path.stem, "other") for path in paths], lengths),
        sources=np.repeat([path.stem for path in paths], lengths),
        feature_names=tuple(names[i] for i in kept),
    )


def ushcn(folder: PathLike | None = None) -> Dataset:
    """USHCN: mean monthly precipitation at 1,218 US stations, 2005-2014, in tenths of a mm.

    Reads ``ushcn/ushcn_prcp_2005_2014.csv`` in `folder` (default: ``JLPAE_DATA``). `labels` is
    the state, `coordinates` longitude and latitude, and `sources` the station's ID.
    """
    import pandas as pd

    [path] = find(folder, "ushcn", "ushcn_prcp_2005_2014.csv")
    with reading(path, "ushcn"):
        table = pd.read_csv(path)
        return Dataset(
            np.array(table[list(_MONTHS)], np.float32, order="C"),
            labels=np.array(table["state"], str),
            coordinates=np.array(table[["lon", "lat"]], float),
            sources=np.array(table["station_id"], str),
            feature_names=_MONTHS,
        )
