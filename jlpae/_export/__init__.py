"""Exporting an auto-encoder to run without jlpae: as ONNX, or as a `jax.export` file."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from jlpae._data.inputs import feature_names, trusting
from jlpae._support.atomic import PathLike, atomic_path, check_writable
from jlpae._support.compat import enable_x64, export
from jlpae._support.errors import InputError, import_extra

TOLERANCE = 1e-4
_PROBE_ROWS = 64
_PLATFORMS = ("cpu", "cuda", "rocm", "tpu")

Runner = Callable[[np.ndarray], Any]


class _Half(NamedTuple):
    """The encoder or the decoder, and rows on which the model has given its answer."""

    fn: Callable[[jax.Array], jax.Array]
    names: tuple[str, str]  # of the input and the output
    probe: np.ndarray
    expected: np.ndarray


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
    contents, errors = [], {}
    for target, half in zip(paths, _halves(model, spread), strict=True):
        batch = export.symbolic_shape("batch")
        rows = jax.ShapeDtypeStruct((*batch, *half.probe.shape[1:]), np.float32)
        with enable_x64(False):
            content, run = convert(half, rows, metadata)
            errors[target] = _check(half, run)
        contents.append(content)
    # Neither replaces an older file until both are written.
    with atomic_path(paths[0]) as encoder, atomic_path(paths[1]) as decoder:
        encoder.write_bytes(contents[0])
        decoder.write_bytes(contents[1])
    return errors


def decoder_path(path: Path) -> Path:
    return path.parent / f"{path.stem}.decoder{path.suffix}"


def _halves(model: Any, spread: float) -> tuple[_Half, _Half]:
    """A model keeps no rows, so it is probed with decoded points and some noise around them."""
    rng, functions = np.random.default_rng(0), model.functions()
    n_components = len(model.get_feature_names_out())
    with np.errstate(over="ignore"):
        z = rng.normal(0, spread, (_PROBE_ROWS, n_components)).astype(np.float32)
        decoded = trusting(model).inverse_transform(z).astype(float)
        x = rng.normal(decoded, 0.2 * decoded.std(axis=0)).astype(np.float32)
    x = np.abs(x) if decoded.min() >= 0 else x  # counts cannot be negative
    encoded = np.asarray(trusting(model).transform(x))  # `set_output` may make it a table
    return (
        _Half(functions.encode, ("x", "z"), x, encoded),
        _Half(functions.decode, ("z", "x"), z, decoded),
    )


def _as_onnx(half: _Half, rows: Any, metadata: dict[str, str]) -> tuple[bytes, Runner]:
    import_extra("onnx", extra="export", purpose="Exporting to ONNX")
    runtime = import_extra("onnxruntime", extra="export", purpose="Exporting to ONNX")
    from jlpae._export.to_onnx import to_onnx

    content = to_onnx(half.fn, rows, half.names, metadata)
    options = runtime.SessionOptions()
    options.intra_op_num_threads = 1  # enough for a check, and silent where cores are restricted
    session = runtime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
    return content, lambda values: session.run(None, {half.names[0]: values})[0]


def _as_jax(half: _Half, rows: Any, metadata: dict[str, str]) -> tuple[bytes, Runner]:
    import_extra("flatbuffers", extra="export", purpose="Exporting for jax.export")
    # JAX notes each operation's source file, less what this matches. Its public switch for that
    # would change all threads.
    from jax._src.config import hlo_source_file_canonicalization_regex as cut_from_paths

    with cut_from_paths(".*"):
        content = export.export(jax.jit(half.fn), platforms=_PLATFORMS)(rows).serialize()
    return bytes(content), export.deserialize(content).call


def _check(half: _Half, run: Runner) -> float:
    """Run the exported bytes on one row and on many."""
    found = np.concatenate([run(half.probe[:1]), run(half.probe[1:])])
    error = np.abs(found - half.expected).max() / (np.abs(half.expected).max() or 1)
    if not error <= TOLERANCE:
        raise InputError(
            f"Nothing was exported: in float32, the result differs from the model's by {error:.0e} "
            f"of its size, and the limit is {TOLERANCE:.0e}. If the data lies far from 0 for its "
            "spread, or has an extreme scale, centre and rescale it before fitting."
        )
    return float(error)
