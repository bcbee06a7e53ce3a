"""An output may replace only an earlier output of its own kind, and never an input."""

import contextlib
import os
import re
import sys
import time
import zlib
from collections.abc import Sequence
from pathlib import Path

from jlpae._cli.messages import say
from jlpae._files.folders import list_files
from jlpae._support.errors import InputError

_HEAD_BYTES = 2**16
# How the files begin that say what they are. Their copies can be replaced too.
_HEADS = {
    "model": rb'(?s:PK.{28}header\.json.{0,64}"format": "jlpae")',
    "map": rb"(.*[,\t])?z1([,\t]z\d+)*([,\t]predicted_.*[,\t]confidence)?\r?\n",
    "scores": rb"(.*[,\t])?score[,\t]novel\r?\n",
    "picture": rb"(?s:\x89PNG.{0,64}Software\0jlpae)",
    "report": rb'(?s:<!doctype html>.{0,512}<meta name="generator" content="jlpae)',
    "export": rb"(?s:\x08.\x12\x05jlpae)",
}
_SECOND, _MICROSECOND = 10**9, 10**3


def check_replacing(outputs: Sequence[tuple[Path, str]], inputs: Sequence[str | Path]) -> None:
    """Refuse an output, of the kind that it comes with, that would cost a file."""
    given = [Path(path) for path in inputs if str(path) != "-"]
    inside = list_files(list({path.resolve() for path in given if path.is_dir()}), lambda _: None)
    taken = {_identity(path): "an input" for path in [*given, *inside]}
    if "-" in inputs:
        with contextlib.suppress(OSError, ValueError):  # there may be no file behind the stream
            taken[_inode(os.fstat(sys.stdin.fileno()))] = "an input"
    for path, kind in outputs:
        if role := taken.get(_identity(path)):
            raise InputError(f"Cannot write {path}: it is also {role}. Choose another name.")
        if not _may_replace(path, kind):
            raise InputError(
                f"Cannot write {path}: it exists, and is not known as an earlier output of this "
                f"kind ({kind}). Choose another name, or remove it."
            )
        taken[_identity(path)] = "another output"


def _may_replace(path: Path, kind: str) -> bool:
    if not path.is_file() or not path.stat().st_size:
        return True
    if path.stat().st_mtime_ns % _SECOND == _mark(path, kind):
        return True
    with path.open("rb") as file:
        return kind in _HEADS and bool(re.match(_HEADS[kind], file.read(_HEAD_BYTES)))


def wrote(path: Path, kind: str, remark: str = "") -> None:
    """Mark an output as ours, and say that it is there.

    Decoded rows look like the user's own table, and CSV or .npy has no room for a mark. So the mark
    is the fraction of a second in the file's time, which any later edit removes.
    """
    now = time.time_ns()
    with contextlib.suppress(OSError):  # then it will have to be removed by hand
        os.utime(path, ns=(now, now - (now - _mark(path, kind)) % _SECOND))
    say(f"Wrote {path}. {remark}".strip())


def _mark(path: Path, kind: str) -> int:
    """Never 0, which is all that a coarse file system or an archive gives."""
    checksum = zlib.crc32(f"{kind} {path.stat().st_size}".encode())
    return (1 + checksum % (_SECOND // _MICROSECOND - 1)) * _MICROSECOND


def _identity(path: Path) -> object:
    """The same for all names of a file. Some file systems take no notice of letter case."""
    return _inode(path.stat()) if path.exists() else str(path.resolve()).casefold()


def _inode(status: os.stat_result) -> tuple[int, int]:
    return status.st_dev, status.st_ino
