"""The one path by which files of earlier format versions become those of the current one.

A new parameter, setting or field of `Architecture` needs no step here: what a file lacks takes its
default. It needs one only if that default is not how earlier releases behaved.
"""

import re
from typing import Any

import numpy as np

Arrays = dict[str, np.ndarray]
# How an estimator behaved before it had the parameter, where that is not today's default.
EARLIER_DEFAULTS = {"normalize_counts": False}


def upgrade_header(header: dict[str, Any], version: int) -> dict[str, Any]:
    """The header of a model file."""
    header = dict(header)
    if version < 2:  # only the command line could leave notes
        record = header.pop("command_line", None)
        header["notes"] = {} if record is None else {"command_line": record}
        if header.get("kind") == "LPAE" and isinstance(header.get("parameters"), dict):
            header["parameters"] = EARLIER_DEFAULTS | header["parameters"]
    return header


def upgrade_checkpoint(
    description: dict[str, Any], arrays: Arrays, arrays_version: int
) -> tuple[dict[str, Any], Arrays]:
    """The plan of a checkpoint, and its arrays by name."""
    if arrays_version < 2:
        arrays = _without_positions(arrays)
    if description["format_version"] >= 2:
        return description["plan"], arrays
    # Version 1 kept the bounds only as what the multipliers aim at.
    aim = 1.0 if description["recipe"] == "paper" else 0.95
    aims = {name: re.fullmatch(r"opt_state-rules-(\w+)-bound", name) for name in arrays}
    bounds = {found[1]: float(f"{arrays[name] / aim:.6g}") for name, found in aims.items() if found}
    choices = description["choices"]
    return {**choices["plan"], "architecture": choices["architecture"], "bounds": bounds}, arrays


def _without_positions(arrays: Arrays) -> Arrays:
    """Version 1 numbered the members of the optax chain, which trained the pair (params, γ)."""
    renamed = {}
    for name, array in arrays.items():
        name = re.sub(r"^opt_state(-\d+)+", "opt_state", name)
        name = re.sub(r"^opt_state-(mu|nu)-1$", r"scale_opt_state-\1-scale", name)
        renamed[re.sub(r"^opt_state-(mu|nu)-0-", r"opt_state-\1-", name)] = array
    return {
        **renamed,
        "scale_opt_state-count": arrays["step"],
        "opt_state-n_updates": arrays["step"],
    }
