"""Our own building blocks, when given as parameters, as plain data: a public name and its fields.

So a model made of them needs no code to load, and its pickle names no private module.
"""

import dataclasses
import json
import pkgutil
from collections.abc import Mapping
from typing import Any

from jlpae._support.errors import InputError

# A file can name nothing else.
_STORABLE = (
    *(f"jlpae:{name}" for name in ("MLP", "ConvEncoder", "ConvDecoder", "Settings")),
    *(f"jlpae:{name}Prior" for name in ("Normal", "RealNVP", "Vamp", "Hierarchical")),
    *(f"jlpae:{name}_graph" for name in ("cknn", "knn", "spanning_tree")),
    "jlpae.lllvm:Settings",
)
_FLAX_FIELDS = ("parent", "name")


def describe_parts(parameters: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """Descriptions of those parameters that `rebuild_parts` can make again."""
    described = {name: _describe(value) for name, value in parameters.items()}
    return {name: description for name, description in described.items() if description}


def rebuild_parts(descriptions: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
    return {name: _rebuild(**description) for name, description in descriptions.items()}


def with_tuples(fields: Mapping[str, Any]) -> dict[str, Any]:
    """Undo what JSON does to shapes and widths."""
    return {name: tuple(v) if isinstance(v, list) else v for name, v in fields.items()}


def _describe(value: Any) -> dict[str, Any] | None:
    is_instance = dataclasses.is_dataclass(value)
    name = _public_name(type(value) if is_instance else value)
    if name is None or not is_instance:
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


def _public_name(thing: Any) -> str | None:
    if not str(getattr(thing, "__module__", "")).startswith("jlpae."):
        return None
    candidates = [name for name in _STORABLE if name.endswith(f":{getattr(thing, '__name__', '')}")]
    return next((name for name in candidates if pkgutil.resolve_name(name) is thing), None)


def _rebuild(name: str, fields: Mapping[str, Any] | None) -> Any:
    if name not in _STORABLE:
        raise InputError(f"it names an unknown part, {name!r}")
    thing = pkgutil.resolve_name(name)
    return thing if fields is None else thing(**with_tuples(fields))
