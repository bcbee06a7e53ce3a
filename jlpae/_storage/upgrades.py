"""The one path by which files of earlier format versions become those of the current one.

A new parameter, setting or field of `Architecture` needs no step here: what a file lacks takes its
default. It needs one only if that default is not how earlier releases behaved.
"""

import re
from collections.abc import Collection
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
    if version < 3 and header.get("kind") == "LPAE" and isinstance(header.get("parameters"), dict):
        header["parameters"] = upgrade_settings(
            header["parameters"], [*header.get("code", ()), *header.get("parts", ())]
        )
    return header


def upgrade_settings(parameters: dict[str, Any], code: Collection[str] = ()) -> dict[str, Any]:
    """An `LPAE`'s settings once named its start, parts to omit and, by its layers, its encoder."""
    settings = parameters.get("settings")
    if not isinstance(settings, dict) or "start" not in settings:
        return parameters
    chosen = {"settings": _todays(settings)}
    if parameters.get("init") is None:
        chosen["init"] = settings["start"]
    if settings.get("encoder_hidden") and not parameters.get("encoder") and "encoder" not in code:
        chosen["encoder"] = "network"  # type: ignore[assignment]
    return parameters | chosen


def upgrade_checkpoint(
    description: dict[str, Any], arrays: Arrays, arrays_version: int
) -> tuple[dict[str, Any], Arrays]:
    """The plan of a checkpoint, and its arrays by name."""
    if arrays_version < 2:
        arrays = _without_positions(arrays)
    version = description["format_version"]
    plan = description["plan"] if version >= 2 else _first_plan(description, arrays)
    if version >= 3:
        return plan, arrays
    method = "anchors" if plan["architecture"].get("n_anchors") else "network"
    return {
        **{name: plan[name] for name in ("architecture", "emphasis", "n_steps", "batch_size")},
        "method": "paper" if description["recipe"] == "paper" else method,
        "start": plan["settings"]["start"],
        "settings": _todays(plan["settings"]),
        "is_held": plan.get("follows_layout", False),
        "bounds": plan["bounds"],
    }, arrays


def _todays(settings: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if name not in ("start", "omit")}


def _first_plan(description: dict[str, Any], arrays: Arrays) -> dict[str, Any]:
    # Version 1 kept the bounds only as what the multipliers aim at.
    aim = 1.0 if description["recipe"] == "paper" else 0.95
    aims = {name: re.fullmatch(r"opt_state-rules-(\w+)-bound", name) for name in arrays}
    bounds = {found[1]: float(f"{arrays[name] / aim:.6g}") for name, found in aims.items() if found}
    choices = description["choices"]
    return {**choices["plan"], "architecture": choices["architecture"], "bounds": bounds}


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
