"""Data sets whose rows are measurements with named columns."""

import numpy as np
import pandas as pd

from jlpae._files.formats import amc
from jlpae._support.atomic import PathLike
from jlpae._support.errors import InputError
from jlpae.datasets._common import Dataset, find, reading

# The root is where the person stands, not a pose; the other four never move.
_DROPPED_JOINTS = ("frame", "root_", "rclavicle_", "lclavicle_", "rfingers_", "lfingers_")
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
    poses = pd.concat({path.stem: amc.parse(path.read_text("latin-1"), path) for path in paths})
    if poses.isna().any(axis=None):
        raise InputError(f"The recordings in {paths[0].parent} do not all have the same joints.")
    angles = poses.loc[:, ~poses.columns.str.startswith(_DROPPED_JOINTS)]
    scaled = (angles - angles.min()) / (angles.max() - angles.min()).replace(0, 1)
    sources = np.array(poses.index.get_level_values(0), str)
    labels = np.array([_MOVEMENTS.get(source, "other") for source in sources])
    return Dataset(np.array(scaled, np.float32, order="C"), labels, None, sources, tuple(angles))


def ushcn(folder: PathLike | None = None) -> Dataset:
    """USHCN: mean monthly precipitation at 1,218 US stations, 2005-2014, in tenths of a mm.

    Reads ``ushcn/ushcn_prcp_2005_2014.csv`` in `folder` (default: ``JLPAE_DATA``). `labels` is
    the state, `coordinates` longitude and latitude, and `sources` the station's ID.
    """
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
