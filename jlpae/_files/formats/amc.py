"""Acclaim motion files (.amc), as the CMU motion capture database uses them."""

import re

import numpy as np
import pandas as pd

from jlpae._files.sources import read_text
from jlpae._files.table import Request, Result, Sheet
from jlpae._support.errors import InputError

_LARGEST_VALUE = 1e15


def read(request: Request) -> Sheet:
    """A row for each frame. The root is where the person stands, so it is only carried."""
    frames: list[dict[str, float]] = []
    lines = (text := read_text(request)).splitlines()
    for first, *values in (line.split() for line in lines if line.strip()[:1] not in "#:"):
        channels = {f"{first}_{i}": float(value) for i, value in enumerate(values)}
        if not channels:
            frames.append({"frame": int(first)})
        elif not frames or f"{first}_0" in frames[-1]:
            raise request.error(f"lacks the number of a frame, after {len(frames)} of them.")
        frames[-1] |= channels
    if not frames or len(frames[0]) == 1:
        raise request.error("holds no motion frames.")
    for frame in frames:
        if differing := frame.keys() ^ frames[0].keys():
            where = f"frame {frame['frame']} differs from the first frame in {min(differing)}"
            raise request.error(f"may be cut short: {where}.")
    if ((poses := pd.DataFrame(frames)).abs() > _LARGEST_VALUE).any(axis=None):
        raise request.error(f"is garbled: {poses.abs().max().idxmax()} is too large for an angle.")
    angles = poses.drop(columns=["frame", "root_0", "root_1", "root_2"], errors="ignore")
    degrees = np.degrees(angles) if re.search(r"(?i)(^|[\r\n]):RADIANS", text) else angles
    poses[angles.columns] = (degrees + 180) % 360 - 180  # one pose may be both -10 and 350
    # Fixed joints jitter by 1e-14, which standardising would blow up.
    return Sheet(poses.round(8), list(poses), carry=list(poses.filter(regex="^frame$|^root_")))


def encode(result: Result, ending: str) -> bytes:
    """One frame a row. Without a root, the figure stands at the origin."""
    joints: dict[str, list[int]] = {}
    for column, name in enumerate(result.columns):
        joint, _, channel = name.rpartition("_")
        if channel != str(len(joints.setdefault(joint, []))):
            raise InputError("Only poses from a model of whole .amc joints can be written as .amc.")
        joints[joint].append(column)
    lines = [":FULLY-SPECIFIED", ":DEGREES"]
    for number, pose in enumerate(result.columns.to_numpy(), start=1):
        lines += [str(number)] if "root" in joints else [str(number), "root 0 0 0 0 0 0"]
        lines += [" ".join([j, *(f"{value:.6g}" for value in pose[joints[j]])]) for j in joints]
    return "".join(f"{line}\n" for line in lines).encode()
