"""Columns' names: finding those that a user means, or that a model needs."""

import fnmatch
import functools
import unicodedata
from collections.abc import Collection, Iterable, Sequence

from jlpae._data.names import numbered
from jlpae._files.table import Request, listing
from jlpae._support.errors import InputError


def unique(names: Iterable[object]) -> list[str]:
    """Name the unnamed by position, and number repeats as pandas does: a, a.1, a.2."""
    return numbered(cleaned(names))


def cleaned(names: Iterable[object]) -> list[str]:
    return [str(name).strip() or f"column{j}" for j, name in enumerate(names, start=1)]


def find(wanted: str, names: Sequence[str]) -> str | None:
    """The column with this name, in any letter case, or at this position from 1."""
    if wanted in names:
        return wanted
    is_position = wanted.isdecimal() and 1 <= int(wanted) <= len(names)
    alike = (name for name in names if _fold(name) == _fold(wanted))
    return next(alike, names[int(wanted) - 1] if is_position else None)


def share_a_name(names: Iterable[str], others: Iterable[str]) -> bool:
    return not set(map(_fold, names)).isdisjoint(map(_fold, others))


def pick_columns(
    specs: Sequence[str],
    names: Sequence[str],
    source: object,
    *,
    aliases: Sequence[str] = (),
    strict: bool = True,
) -> list[str]:
    picked = []
    for part in (p for spec in specs for p in ([spec] if spec in names else spec.split(","))):
        found = {j for naming in (names, aliases) for j in _expand(part.strip(), naming)}
        if strict and not found:
            raise InputError(f"{source} has no column {part!r}. It has {listing(names)}.")
        picked += [names[j] for j in sorted(found)]
    return list(dict.fromkeys(picked))


def choose(
    names: Sequence[str],
    usual: Collection[str],
    source: object,
    request: Request,
    *,
    named: bool,
    aliases: Sequence[str] = (),
) -> list[str]:
    """The features: those of the model, those of the flags, or else the `usual` ones."""

    pick = functools.partial(pick_columns, names=names, source=source, aliases=aliases)
    wanted, label = request.names or (), find(request.label or "", names)
    is_foreign = request.names_optional and not share_a_name(wanted, names)
    if named and wanted and not (request.columns or is_foreign):
        chosen = _match(names, source, request)
        if needed := set(pick(request.exclude, strict=False)).intersection(chosen):
            raise InputError(f"--exclude names columns that the model needs: {listing(needed)}.")
        return chosen
    aside = {*pick(request.exclude), label, find(request.batch or "", names)}
    aside |= {*pick(request.categories, strict=False)}
    chosen = pick(request.columns) or [name for name in names if name in usual]
    chosen = [name for name in chosen if name not in aside]
    if request.shape == (len(chosen) - 1,):  # the fit took its label from among such columns
        chosen = [name for name in chosen if name != request.hints.get("label")]
    if request.shape == (0,):  # the model has only categories
        return []
    if not (chosen or request.categories):
        raise InputError(
            f"{source} has no columns of numbers to use. It has {listing(names)}; "
            "choose among them with --columns."
        )
    is_reordered = sorted(map(_fold, chosen)) == sorted(map(_fold, wanted))
    return _match(chosen, source, request) if is_reordered else chosen


def _match(names: Sequence[str], source: object, request: Request) -> list[str]:
    """`request.names` as they are spelled in `names`. Some may be absent, if that is allowed."""
    wanted, exact = request.names or (), set(names)
    folded = {_fold(name): name for name in exact - set(wanted)}
    found = [name if name in exact else folded.get(_fold(name), name) for name in wanted]
    if absent := [name for name in found if name not in exact]:
        lack = (
            f"{source} lacks {len(absent)} of the {len(wanted)} columns needed: {listing(absent)}."
        )
        if 2 * len(absent) > len(wanted):
            raise InputError(
                f"{lack} It has {listing(names)}. To use other columns in their place, "
                "list them in order with --columns."
            )
        if not request.allow_absent:
            raise InputError(
                f"{lack} Add them. Or, if they were not measured, "
                "--missing mean gives them the training rows' means."
            )
        request.say(lack)
    return found


def _expand(part: str, names: Sequence[str]) -> Iterable[int]:
    """The positions that a name, a position, a range (a:b) or a pattern (a*) stands for."""
    if name := find(part, names):
        return [names.index(name)]
    first, colon, last = part.partition(":")
    if colon and (start := find(first or "1", names)) and (end := find(last or names[-1], names)):
        return range(names.index(start), names.index(end) + 1)
    found = set(fnmatch.filter(names, part) or fnmatch.filter(names, f"{part}_[0-9]*"))  # a joint
    return [j for j, name in enumerate(names) if name in found]


def _fold(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())
