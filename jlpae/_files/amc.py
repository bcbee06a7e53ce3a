"""Acclaim motion files (.amc), as the CMU motion capture database uses them."""

from pathlib import Path

import numpy as np

Layout = list[tuple[str, int]]  # each joint of a frame, and how many channels it has


def parse_amc(text: str, path: Path) -> tuple[np.ndarray, list[str], np.ndarray]:
    """Return the values (frames, channels), the channels' names and the frames' numbers."""
    frames = _split_frames(text, path)
    if not frames or not frames[0][1]:
        raise ValueError(f"{path} holds no motion frames.")
    layout = _layout(frames[0][1])
    rows = []
    for number, joints in frames:
        if differing := set(_layout(joints)) ^ set(layout):
            raise ValueError(
                f"{path}: frame {number} differs from the first frame in {min(differing)[0]}. "
                "Was the file cut short?"
            )
        rows.append([value for joint, _ in layout for value in joints[joint]])
    names = [f"{joint}_{i}" for joint, count in layout for i in range(count)]
    return np.array(rows), names, np.array([number for number, _ in frames])


def wrap_degrees(angles: np.ndarray) -> np.ndarray:
    """Map angles to [-180, 180), since recordings give one pose as both -10 and 350."""
    return (angles + 180) % 360 - 180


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
                frames.append((int(words[0]), {}))
            else:
                frames[-1][1][words[0]] = [float(word) for word in words[1:]]
        except (ValueError, IndexError):
            raise ValueError(
                f"{path}, line {line_number}: expected a frame number, or a joint and its values "
                f"after one, not {line.strip()[:60]!r}."
            ) from None
    return frames
