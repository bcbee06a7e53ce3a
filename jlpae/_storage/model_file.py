"""The model file: a zip of NumPy arrays and a JSON header, with no pickle."""

import json
import math
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from jlpae import __version__
from jlpae._storage.upgrades import upgrade_header
from jlpae._support.atomic import PathLike, atomic_path
from jlpae._support.errors import InputError

FORMAT_VERSION = 3
MAX_UNPACKED_BYTES = 4 * 2**30
MAX_HEADER_BYTES = 64 * 2**20
_HEADER = "header.json"

Header = dict[str, Any]
Arrays = Mapping[str, np.ndarray]


def header_text(header: Mapping[str, Any]) -> str:
    stamp = {"format": "jlpae", "format_version": FORMAT_VERSION, "written_by": __version__}
    return json.dumps({**stamp, **header}, indent=1, default=_plain)


def write_model_file(
    path: PathLike, header: Mapping[str, Any], arrays: Mapping[str, np.ndarray]
) -> None:
    """Write atomically. The same model always gives the same bytes."""
    text = header_text(header).encode()
    with atomic_path(path) as temporary:
        with zipfile.ZipFile(temporary, "w") as archive:
            archive.writestr(zipfile.ZipInfo(_HEADER), text)
            for name, array in arrays.items():
                with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as entry:
                    np.lib.format.write_array(entry, np.asarray(array), allow_pickle=False)
        # Never write a file that would be refused on loading.
        with zipfile.ZipFile(temporary) as archive:
            _check_size(path, archive)


def read_model_file(path: PathLike) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Return the upgraded header and the arrays, or raise a ValueError that says what is wrong."""
    if not Path(path).is_file():
        raise FileNotFoundError(f"There is no model file {path}.")
    with Path(path).open("rb") as file:
        if file.read(2) != b"PK":
            raise InputError(f"{path} is not a jlpae model file.")
        try:
            with zipfile.ZipFile(file) as archive:
                _check_size(path, archive)
                header = _read_header(path, archive)
                entries = [e for e in archive.infolist() if e.filename.endswith(".npy")]
                return header, {e.filename[:-4]: _read_array(path, archive, e) for e in entries}
        except (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError) as error:
            raise damaged(path, f"it is cut short or corrupt ({error})") from error


def current_header(header: Header, origin: PathLike) -> Header:
    """A header of any released version, as this version would have written it."""
    version = header.get("format_version")
    if not isinstance(version, int) or version < 1:
        raise damaged(origin, "its header has no format version")
    if version > FORMAT_VERSION:
        raise InputError(
            f"{origin} has format version {version}, and this jlpae reads up to version "
            f"{FORMAT_VERSION}. Upgrade to a newer jlpae to open it."
        )
    return {**upgrade_header(header, version), "format_version": FORMAT_VERSION}


def damaged(path: PathLike, cause: str) -> InputError:
    return InputError(f"The model file {path} is damaged: {cause}.")


def take_array(
    arrays: Mapping[str, np.ndarray], name: str, shape: tuple[int | None, ...]
) -> np.ndarray:
    """Return a stored array after checking its shape (None is any length) and its values."""
    if name not in arrays:
        raise InputError(f"the array {name} is missing")
    array = arrays[name]
    if array.ndim != len(shape) or any(
        wanted not in (None, found) for wanted, found in zip(shape, array.shape, strict=True)
    ):
        raise InputError(f"the array {name} has shape {array.shape}, not {shape}")
    if not np.isfinite(array).all():
        raise InputError(f"the array {name} holds NaN or infinity")
    return array


def _plain(value: Any) -> Any:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    raise InputError(f"A {type(value).__name__} cannot be stored in a model file.")


def _check_size(path: PathLike, archive: zipfile.ZipFile) -> None:
    entries = archive.infolist()
    for part, size, limit in [
        ("contents", sum(e.file_size for e in entries), MAX_UNPACKED_BYTES),
        ("header", sum(e.file_size for e in entries if e.filename == _HEADER), MAX_HEADER_BYTES),
    ]:
        if size > limit:
            raise InputError(
                f"The model file {path} is too large: its {part} would unpack to "
                f"{size / 2**20:,.0f} MiB, and the limit is {limit / 2**20:,.0f} MiB."
            )


def _read_header(path: PathLike, archive: zipfile.ZipFile) -> dict[str, Any]:
    if _HEADER not in archive.namelist():
        raise InputError(f"{path} is not a jlpae model file: it has no {_HEADER}.")
    try:
        header = json.loads(archive.read(_HEADER))
    except ValueError as error:
        raise damaged(path, "its header is not JSON") from error
    if not isinstance(header, dict) or header.get("format") != "jlpae":
        raise InputError(f"{path} is not a jlpae model file.")
    return current_header(header, path)


def _read_array(path: PathLike, archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> np.ndarray:
    raw = archive.open(entry)
    try:
        # NumPy allocates whatever shape a header claims, so compare the claim with the entry.
        version = np.lib.format.read_magic(raw)
        read = getattr(np.lib.format, f"read_array_header_{min(version[0], 2)}_0")
        shape, _, dtype = read(raw)
        if dtype.kind not in "biuf":
            raise InputError("it does not hold plain numbers")
        if raw.tell() + math.prod(shape) * dtype.itemsize != entry.file_size:
            raise InputError("its length does not match its shape")
        raw.seek(0)
        return np.lib.format.read_array(raw, allow_pickle=False)
    except zipfile.BadZipFile:
        raise
    except Exception as error:  # NumPy's header parser raises many kinds
        raise damaged(path, f"{entry.filename} cannot be read: {error}") from error
    finally:
        raw.close()
