"""Acclaim motion files (.amc), as the CMU motion capture database uses them."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from jlpae._files.columns import table_from_frame
from jlpae._files.streams import read_text
from jlpae._files.table import Request, Table, located
from jlpae._support.errors import InputError

Layout = list[tuple[str, int]]  # each joint of a frame, and how many channels it has
_LARGEST_VALUE = 1e15


def read_amc(path: Path, request: Request) -> Table:
    """Joint angles in degrees. The root is where the person stands, so it is only carried."""
    text = read_text(path, request)
    values, names, numbers = parse_amc(text, path)
    is_angle = np.array([name not in ("root_0", "root_1", "root_2") for name in names])
    angles = np.degrees(values) if re.search(r"(?i)(^|[\r\n]):RADIANS", text) else values
    # Fixed joints jitter by 1e-14, which standardising would blow up.
    values = np.where(is_angle, wrap_degrees(angles), values).round(8)
    frame = pd.DataFrame(np.column_stack([numbers, values]), columns=["frame", *names])
    carry = ["frame", *(name for name in names if name.startswith("root_"))]
    return table_from_frame(located(frame, path), path, request, carry=carry)


def format_amc(poses: pd.DataFrame) -> str:
    """One frame a row. Without a root, the figure stands at the origin."""
    joints = joints_of(list(poses.columns))
    lines = [":FULLY-SPECIFIED", ":DEGREES"]
    for number, pose in enumerate(poses.to_numpy(), start=1):
        lines += [str(number)] if "root" in joints else [str(number), "root 0 0 0 0 0 0"]
        for joint, columns in joints.items():
            lines.append(" ".join([joint, *(f"{value:.6g}" for value in pose[columns])]))
    return "\n".join(lines) + "\n"


def joints_of(names: Sequence[str]) -> dict[str, list[int]]:
    """The columns of each joint, from names such as head_0, head_1 and head_2."""
    joints: dict[str, list[int]] = {}
    for column, name in enumerate(names):
        joints.setdefault(name.rpartition("_")[0], []).append(column)
    whole = all(names[c] == f"{j}_{i}" for j in joints for i, c in enumerate(joints[j]))
    if not (joints and whole):
        raise InputError("Only poses from a model of whole .amc joints can be written as .amc.")
    return joints


def parse_amc(text: str, path: Path) -> tuple[np.ndarray, list[str], np.ndarray]:
    """Return the values (frames, channels), the channels' names and the frames' numbers."""
    frames = _split_frames(text, path)
    if not frames or not frames[0][1]:
        raise InputError(f"{path} holds no motion frames.")
    layout = _layout(frames[0][1])
    rows = []
    for number, joints in frames:
        if differing := set(_layout(joints)) ^ set(layout):
            raise InputError(
                f"{path}: frame {number} differs from the first frame in {min(differing)[0]}. "
                "Was the file cut short?"
            )
        rows.append([value for joint, _ in layout for value in joints[joint]])
    names = [f"{joint}_{i}" for joint, count in layout for i in range(count)]
    return np.array(rows), names, np.array([number for number, _ in frames])


def wrap_degrees(angles: np.ndarray) -> np.ndarray:
    """Map angles to [-180, 180), since recordings give one pose as both -10 and 350."""
    return (angles + 180) % 360 - 180


def _number(word: str, kind: type) -> float:
    if abs(value := kind(word)) > _LARGEST_VALUE:
        raise ValueError(word)
    return value


def _layout(joints: dict[str, list[float]]) -> Layout:
    return [(joint, len(values)) for joint, values in joints.items()]


def _split_frames(text: str, path: Path) -> list[tuple[int, dict[str, list[float]]]]:
    frames: list[tuple[int, dict[str, list[float]]]] = []
    for line_number, line in enumerate(text.splitlines(), start=1):
        words = line.split()
        if not words or words[0][0] in "#:":
            continue
        try:
            if len(words) == 1:
                frames.append((int(_number(words[0], int)), {}))
            elif words[0] in frames[-1][1]:  # a frame's number was lost
                raise ValueError(words[0])
            else:
                frames[-1][1][words[0]] = [_number(word, float) for word in words[1:]]
        except (ValueError, IndexError):
            raise InputError(
                f"{path}, line {line_number}: expected a frame number or, after one, a new joint "
                f"and its values, not {line.strip()[:60]!r}."
            ) from None
    return frames
