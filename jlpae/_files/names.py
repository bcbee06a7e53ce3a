"""Columns' names: making them unique, finding those that a user means, matching a model's."""

import fnmatch
import re
import unicodedata
from collections.abc import Iterable, Sequence

from jlpae._data.names import numbered
from jlpae._files.table import Request, listing
from jlpae._support.errors import InputError

FORMULA_START = r"\s*[=+\-@]|[\t\r]"  # what makes a spreadsheet run a cell
_GUARD = re.compile(f"^'(?={FORMULA_START})")


def unguard(text: str) -> str:
    """Undo the apostrophe with which a CSV file keeps text from being a formula."""
    return _GUARD.sub("", text)


def unique(names: Iterable[object]) -> list[str]:
    """Name the unnamed by position, and number repeats as pandas does: a, a.1, a.2."""
    return numbered(cleaned(names))


def cleaned(names: Iterable[object]) -> list[str]:
    return [unguard(str(name).strip()) or f"column{j}" for j, name in enumerate(names, start=1)]


def find(wanted: str, names: Sequence[str]) -> str | None:
    """The column with this name, in any letter case, or at this position from 1."""
    if wanted in names:
        return wanted
    if alike := [name for name in names if _fold(name) == _fold(wanted)]:
        return alike[0]
    if wanted.isdecimal() and 1 <= int(wanted) <= len(names):
        return names[int(wanted) - 1]
    return None


def pick(specs: Sequence[str], names: Sequence[str], source: object) -> list[str]:
    """The columns that lists of names, positions, ranges (a:b) and patterns (a*) stand for."""
    picked = []
    for spec in specs:
        for part in [spec] if spec in names else spec.split(","):
            if not (found := _expand(part.strip(), names)):
                raise InputError(f"{source} has no column {part!r}. It has {listing(names)}.")
            picked += found
    return list(dict.fromkeys(picked))


def match(names: Sequence[str], source: object, request: Request) -> list[str | None]:
    """For each of `request.names`, the column of that name, or None where one may be absent."""
    wanted = request.names or ()
    exact = set(names)
    folded = {_fold(name): name for name in exact - set(wanted)}
    found = [name if name in exact else folded.get(_fold(name)) for name in wanted]
    if not (absent := [name for name, column in zip(wanted, found, strict=True) if column is None]):
        return found
    message = (
        f"{source} lacks {len(absent)} of the {len(wanted)} columns needed: {listing(absent)}."
    )
    if 2 * len(absent) > len(wanted):
        raise InputError(
            f"{message} It has {listing(names)}. To use other columns in their place, "
            "list them in order with --columns."
        )
    if not request.allow_absent:
        raise InputError(
            f"{message} Add them. Or, if they were not measured, "
            "--missing mean gives them the training rows' means."
        )
    request.say(message)
    return found


def same_names(names: Sequence[str], others: Sequence[str]) -> bool:
    return sorted(map(_fold, names)) == sorted(map(_fold, others))


def _expand(part: str, names: Sequence[str]) -> list[str]:
    if name := find(part, names):
        return [name]
    first, colon, last = part.partition(":")
    if colon and (start := find(first or "1", names)) and (end := find(last or names[-1], names)):
        return list(names[names.index(start) : names.index(end) + 1])
    return fnmatch.filter(names, part) or fnmatch.filter(names, f"{part}_[0-9]*")  # or a vector


def _fold(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())
