"""Exporting an auto-encoder to run without jlpae: as ONNX, or as a `jax.export` file."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jlpae._data.inputs import feature_names, trusting
from jlpae._support.atomic import PathLike, atomic_path, check_writable
from jlpae._support.compat import enable_x64, export
from jlpae._support.errors import InputError, import_extra

TOLERANCE = 1e-4
_PROBE_ROWS = 64
_PLATFORMS = ("cpu", "cuda", "rocm", "tpu")

Exported = tuple[bytes, Callable[[np.ndarray], Any]]  # a file, and a function that runs it


def export_model(model: Any, path: PathLike, *, spread: float, left_out: str) -> dict[Path, float]:
    """Write the encoder to `path`, and the decoder beside it, if both match the model.

    They are checked on points of the map with this `spread`. Returns each file with its largest
    error, as a share of the largest output.
    """
    paths = Path(path), decoder_path(Path(path))
    convert = {".onnx": _as_onnx, ".jax": _as_jax}.get(paths[0].suffix.lower())
    if convert is None:
        raise InputError(f"Cannot export to {path}: its ending must be .onnx or .jax.")
    for each in paths:
        check_writable(each)
    columns = feature_names(model)
    metadata = {"feature_names": json.dumps(columns)} if columns else {}
    metadata |= {"note": left_out} if left_out else {}
    functions, plain, contents, errors = model.functions(), trusting(model), {}, {}
    x, z = _probes(model, spread)
    halves = [
        (functions.encode, "xz", x, np.asarray(plain.transform(x))),  # perhaps a table
        (functions.decode, "zx", z, plain.inverse_transform(z).astype(float)),
    ]
    for target, (fn, names, probe, expected) in zip(paths, halves, strict=True):
        rows = jax.ShapeDtypeStruct((*export.symbolic_shape("batch"), *probe.shape[1:]), np.float32)
        with enable_x64(False):
            content, run = convert(fn, rows, names, metadata)
            found = np.concatenate([run(probe[:1]), run(probe[1:])])  # on one row, and on many
        error = float(np.abs(found - expected).max() / (np.abs(expected).max() or 1))
        if not error <= TOLERANCE:
            raise InputError(
                "Nothing was exported: in float32, the result differs from the model's by "
                f"{error:.0e} of its size, and the limit is {TOLERANCE:.0e}. Centre and rescale "
                "data that lies far from 0 for its spread, or has an extreme scale, and fit again."
            )
        contents[target], errors[target] = content, error
    # Neither replaces an older file until both are written.
    with atomic_path(paths[0]) as encoder, atomic_path(paths[1]) as decoder:
        encoder.write_bytes(contents[paths[0]])
        decoder.write_bytes(contents[paths[1]])
    return errors


def decoder_path(path: Path) -> Path:
    return path.parent / f"{path.stem}.decoder{path.suffix}"


def _probes(model: Any, spread: float) -> tuple[np.ndarray, np.ndarray]:
    """A model keeps no rows, so it is probed with decoded points and some noise around them."""
    rng, n_components = np.random.default_rng(0), len(model.get_feature_names_out())
    with np.errstate(over="ignore"):
        z = rng.normal(0, spread, (_PROBE_ROWS, n_components)).astype(np.float32)
        decoded = trusting(model).inverse_transform(z).astype(float)
        x = rng.normal(decoded, 0.2 * decoded.std(axis=0)).astype(np.float32)
    return np.abs(x) if decoded.min() >= 0 else x, z  # counts cannot be negative


def _as_onnx(fn: Callable, rows: Any, names: str, metadata: dict[str, str]) -> Exported:
    import_extra("onnx", extra="export", purpose="Exporting to ONNX")
    runtime = import_extra("onnxruntime", extra="export", purpose="Exporting to ONNX")
    from jlpae._export.to_onnx import to_onnx

    content = to_onnx(fn, rows, names, metadata)
    options = runtime.SessionOptions()
    options.intra_op_num_threads = 1  # enough for a check, and silent where cores are restricted
    session = runtime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
    return content, lambda values: session.run(None, {names[0]: values})[0]


def _as_jax(fn: Callable, rows: Any, names: str, metadata: dict[str, str]) -> Exported:
    import_extra("flatbuffers", extra="export", purpose="Exporting for jax.export")
    # JAX notes each operation's source file, less what this matches. Its public switch for that
    # would change all threads.
    from jax._src.config import hlo_source_file_canonicalization_regex as cut_from_paths

    with cut_from_paths(".*"):
        content = export.export(jax.jit(fn), platforms=_PLATFORMS)(rows).serialize()
    return bytes(content), export.deserialize(content).call
