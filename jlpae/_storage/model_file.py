"""The model file: a zip of NumPy arrays and a JSON header, with no pickle."""

import dataclasses
import json
import math
import pkgutil
import zipfile
from collections.abc import Mapping
from typing import Any

import numpy as np

from jlpae import __version__
from jlpae._storage.upgrades import FORMAT_VERSION, upgrade_header
from jlpae._support import limits
from jlpae._support.atomic import PathLike, atomic_path
from jlpae._support.errors import InputError, opening

_HEADER = "header.json"

Header = dict[str, Any]
Arrays = Mapping[str, np.ndarray]
# A file can name nothing else.
_STORABLE = (
    *(f"jlpae:{name}" for name in ("MLP", "ConvEncoder", "ConvDecoder", "Settings")),
    *(f"jlpae:{name}Prior" for name in ("Normal", "RealNVP", "Vamp", "Hierarchical")),
    *(f"jlpae:{name}_graph" for name in ("cknn", "knn", "spanning_tree")),
    "jlpae.lllvm:Settings",
)
_FLAX_FIELDS = ("parent", "name")


def header_text(header: Mapping[str, Any]) -> str:
    stamp = {"format": "jlpae", "format_version": FORMAT_VERSION, "written_by": __version__}
    return json.dumps({**stamp, **header}, indent=1, default=plain)


def write_model_file(path: PathLike, header: Mapping[str, Any], arrays: Arrays) -> None:
    """Write atomically. The same model always gives the same bytes."""
    with atomic_path(path) as temporary, zipfile.ZipFile(temporary, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_HEADER), header_text(header))
        for name, array in arrays.items():
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as entry:
                np.lib.format.write_array(entry, np.asarray(array), allow_pickle=False)
        _check_size(path, archive)  # never write a file that would be refused on loading


def read_model_file(path: PathLike) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Return the upgraded header and the arrays, or raise a ValueError that says what is wrong."""
    advice = "It is damaged, or is not a jlpae model file."
    with opening(path, "a model", advice), zipfile.ZipFile(path) as archive:
        _check_size(path, archive)
        if (header := json.loads(archive.read(_HEADER))).get("format") != "jlpae":
            raise ValueError("its header is of another format")
        header = upgrade_header(header, path)
        entries = [entry for entry in archive.infolist() if entry.filename.endswith(".npy")]
        return header, {entry.filename[:-4]: _read_array(archive, entry) for entry in entries}


def damaged(path: PathLike, cause: str) -> InputError:
    return InputError(f"The model file {path} is damaged: {cause}.")


def take_array(arrays: Arrays, name: str, shape: tuple[int | None, ...]) -> np.ndarray:
    """Return a stored array after checking its shape (None is any length) and its values."""
    if name not in arrays:
        raise InputError(f"the array {name} is missing")
    array = arrays[name]
    pairs = zip(shape, array.shape, strict=True)
    if array.ndim != len(shape) or any(wanted not in (None, found) for wanted, found in pairs):
        raise InputError(f"the array {name} has shape {array.shape}, not {shape}")
    if not np.isfinite(array).all():
        raise InputError(f"the array {name} holds NaN or infinity")
    return array


def plain(value: Any) -> Any:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    raise InputError(f"A {type(value).__name__} cannot be stored in a model file.")


def _check_size(path: PathLike, archive: zipfile.ZipFile) -> None:
    limits.MODEL_FILE.check(path, sum(entry.file_size for entry in archive.infolist()))
    limits.MODEL_HEADER.check(path, archive.getinfo(_HEADER).file_size)


def _read_array(archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> np.ndarray:
    with archive.open(entry) as raw:
        # NumPy allocates whatever shape a header claims, so compare the claim with the entry.
        version = np.lib.format.read_magic(raw)
        shape, _, dtype = getattr(np.lib.format, f"read_array_header_{min(version[0], 2)}_0")(raw)
        size = raw.tell() + math.prod(shape) * dtype.itemsize
        if dtype.kind not in "biuf" or size != entry.file_size:
            raise ValueError(f"{entry.filename} does not hold numbers that fit its length")
        raw.seek(0)
        return np.lib.format.read_array(raw, allow_pickle=False)


def describe_parts(parameters: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """Those that are our own building blocks, as a public name and its fields: no code to load."""
    described = {name: _describe(value) for name, value in parameters.items()}
    return {name: description for name, description in described.items() if description}


def rebuild_parts(descriptions: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
    parts = {}
    for parameter, description in descriptions.items():
        name, fields = description["name"], description["fields"]
        if name not in _STORABLE:
            raise InputError(f"it names an unknown part, {name!r}")
        thing = pkgutil.resolve_name(name)
        # JSON has made lists of the shapes and widths.
        options = {n: tuple(v) if isinstance(v, list) else v for n, v in (fields or {}).items()}
        parts[parameter] = thing if fields is None else thing(**options)
    return parts


def _describe(value: Any) -> dict[str, Any] | None:
    thing = type(value) if dataclasses.is_dataclass(value) else value
    names = (name for name in _STORABLE if name.endswith(f":{getattr(thing, '__name__', '')}"))
    name = next((name for name in names if pkgutil.resolve_name(name) is thing), None)
    if name is None or thing is value:
        return {"name": name, "fields": None} if name else None
    fields = {
        field.name: getattr(value, field.name)
        for field in dataclasses.fields(value)
        if field.name not in _FLAX_FIELDS
        and not (callable(field.default) and getattr(value, field.name) is field.default)
    }
    try:
        json.dumps(fields)
    except TypeError:  # it holds code, such as an activation of the user's
        return None
    return {"name": name, "fields": fields}
