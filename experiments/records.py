"""Results on disk: one JSON file for an experiment, with a line for each trial."""

import base64
import json
import os
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

FOLDER = Path(__file__).parent / "results"
Record = dict[str, Any]


def path_of(name: str, folder: Path = FOLDER, suffix: str = "") -> Path:
    return folder / f"{name.replace('.', '/')}{suffix}.json"


def measure(
    trial_fn: Callable[..., Record], trials: Sequence[Record], path: Path, *, fresh: bool = False
) -> None:
    """Run the trials that `path` lacks. Results of other settings stay, such as another JAX's."""
    for settings in trials:
        if fresh or all(record["settings"] != settings for record in _read(path)):
            new = {"settings": settings, "results": trial_fn(**settings)}
            # Read again, since another process may have added trials in the meantime.
            kept = [record for record in _read(path) if record["settings"] != settings]
            path.parent.mkdir(parents=True, exist_ok=True)
            unfinished = path.with_suffix(f".{os.getpid()}.tmp")
            unfinished.write_text("[\n" + ",\n".join(map(json.dumps, [*kept, new])) + "\n]\n")
            unfinished.replace(path)


def as_frame(path: Path) -> pd.DataFrame:
    return pd.DataFrame([record["settings"] | record["results"] for record in _read(path)])


def pack(array: Any, dtype: str = "<u2") -> Record:
    """An array as short text, rounded to as many levels as a picture needs."""
    array = np.asarray(array, float)
    low, high = float(array.min()), float(array.max())
    levels = np.round((array - low) / (high - low or 1) * np.iinfo(dtype).max).astype(dtype)
    text = base64.b64encode(zlib.compress(levels.tobytes(), 9)).decode()
    return {"shape": array.shape, "range": [low, high], "dtype": dtype, "zlib_base64": text}


def unpack(packed: Record) -> np.ndarray:
    levels = np.frombuffer(
        zlib.decompress(base64.b64decode(packed["zlib_base64"])), packed["dtype"]
    )
    low, high = packed["range"]
    return low + (high - low) * levels.reshape(packed["shape"]) / np.iinfo(levels.dtype).max


def _read(path: Path) -> list[Record]:
    return json.loads(path.read_text()) if path.exists() else []
