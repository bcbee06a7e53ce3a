"""Writing a file so that a failure leaves the old one as it was."""

import contextlib
import errno
import os
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path

PathLike = str | os.PathLike[str]


def check_writable(path: PathLike) -> None:
    """Raise now if `path` could not be written later."""
    _create_sibling(Path(path)).unlink()


@contextlib.contextmanager
def atomic_path(path: PathLike) -> Iterator[Path]:
    """Yield a temporary path with the same ending, which replaces `path` on success."""
    target = Path(path).resolve()  # write through a link, not over it
    temporary = _create_sibling(Path(path))
    try:
        yield temporary
        with temporary.open("r+b") as file:
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, temporary)
        temporary.replace(target)
    except Exception as error:
        # The system's own error does not say which file it was. Some libraries keep only its text.
        for cause in map(os.strerror, (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)):
            if cause in str(error):
                raise OSError(f"Cannot write {path}: {cause}.") from error
        raise
    finally:
        temporary.unlink(missing_ok=True)


def _create_sibling(path: Path) -> Path:
    target = path.resolve()
    if target.is_dir():
        raise IsADirectoryError(f"Cannot write {path}: it is a folder.")
    if target.exists() and not target.is_file():
        raise OSError(f"Cannot write {path}: it is not a regular file.")
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: the folder {path.parent} does not exist.")
    if target.exists() and not os.access(target, os.W_OK):
        raise PermissionError(f"Cannot write {path}: it is read-only.")
    temporary = target.with_name(f".{secrets.token_hex(4)}.{path.name[-100:]}")
    try:
        temporary.touch(exist_ok=False)
    except OSError as error:
        raise type(error)(f"Cannot write {path}: {error.strerror}.") from error
    return temporary
