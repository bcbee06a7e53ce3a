"""The one path by which files and pickles of earlier releases become those of the current one.

A new parameter, setting or field of `Architecture` needs no step here: what a file lacks takes its
default. It needs one only if that default is not how earlier releases behaved.
"""

import pkgutil
import re
import sys
from collections.abc import Collection
from types import ModuleType
from typing import Any

from jlpae._support.errors import InputError

FORMAT_VERSION = 3  # of model files and of checkpoints
Arrays = dict[str, Any]
# How an estimator behaved before it had the parameter, where that is not today's default.
EARLIER_DEFAULTS = {"normalize_counts": False}
# Where the classes that released pickles name have gone. A name is never taken out. The fields of
# the named tuples are pickled by position, so new ones go last, with a default.
MOVED = {
    "_estimators.lpae:LPAE": "_lpae.estimator:LPAE",
    "_estimators.lpae:Interpolation": "_lpae.fitted.methods:Interpolation",
    "_estimators.lllvm:LLLVM": "lllvm._estimator:LLLVM",
    "_estimators.lllvm_file:Fitted": "lllvm._model:FittedLLLVM",
    "_estimators.loading:load": "_storage.estimators:load",
    "_fitting.fitted:Fitted": "_lpae.fitted.inference:FittedAutoEncoder",
    "_fitting.fitted:Mixture": "_lpae.fitted.inference:Mixture",
    "_fitting.preprocessing:Preprocessing": "_data.preprocessing:Preprocessing",
    "_fitting.report:ConstraintResult": "_lpae.fitted.inference:ConstraintResult",
    "_fitting.report:Report": "_lpae.fitted.inference:FitSummary",
    "_fitting.settings:Settings": "_lpae.settings:Settings",
    "_fitting.lllvm.data:Scaling": "lllvm._model:Scaling",
    "_fitting.lllvm.model:Model": "lllvm._model:LocalModel",
    "_fitting.lllvm.shortcuts:Removed": "lllvm._model:Removed",
}


def check_version(what: object, version: int) -> None:
    if version > FORMAT_VERSION:
        raise InputError(
            f"{what} has format version {version}, and this jlpae reads up to version "
            f"{FORMAT_VERSION}. Upgrade to a newer jlpae to open it."
        )


def upgrade_header(header: dict[str, Any], origin: object) -> dict[str, Any]:
    """A model's header of any released version, as this version would have written it."""
    check_version(origin, version := header["format_version"])
    header = {**header, "format_version": FORMAT_VERSION}
    if version < 2:  # only the command line could leave notes
        record = header.pop("command_line", None)
        header["notes"] = {} if record is None else {"command_line": record}
    if version < 3 and header["kind"] == "LPAE":
        parameters = (EARLIER_DEFAULTS if version < 2 else {}) | header["parameters"]
        code = [*header.get("code", ()), *header.get("parts", ())]
        header["parameters"] = upgrade_settings(parameters, code)
    return header


def upgrade_settings(parameters: dict[str, Any], code: Collection[str] = ()) -> dict[str, Any]:
    """An `LPAE`'s settings once named its start, parts to omit and, by its layers, its encoder."""
    settings = parameters.get("settings")
    if not isinstance(settings, dict) or "start" not in settings:
        return parameters
    chosen: dict[str, Any] = {"settings": _todays(settings)}
    if parameters.get("init") is None:
        chosen["init"] = settings["start"]
    if settings.get("encoder_hidden") and not parameters.get("encoder") and "encoder" not in code:
        chosen["encoder"] = "network"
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
    return renamed | dict.fromkeys(["scale_opt_state-count", "opt_state-n_updates"], arrays["step"])


class _MovedModule(ModuleType):
    """Stands in for a module that is gone, and imports nothing until a name is asked for."""

    def __getattr__(self, name: str) -> object:
        old = f"{self.__name__.removeprefix('jlpae.')}:{name}"
        if old not in MOVED:
            raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")
        return pkgutil.resolve_name(f"jlpae.{MOVED[old]}")


def register_moved_modules() -> None:
    """Let `pickle` import the modules of `MOVED`, and the packages that they were in."""
    for old in MOVED:
        module = f"jlpae.{old.partition(':')[0]}"
        while module != "jlpae":
            sys.modules.setdefault(module, _MovedModule(module))
            module = module.rpartition(".")[0]
