"""What both estimators do to be saved and pickled."""

import json
import pkgutil
from collections.abc import Mapping
from typing import Any, ClassVar, SupportsIndex

from sklearn.base import BaseEstimator

from jlpae._storage.model_file import (
    Arrays,
    Header,
    current_header,
    header_text,
    write_model_file,
)
from jlpae._storage.parts import describe_parts, rebuild_parts
from jlpae._storage.upgrades import EARLIER_DEFAULTS, upgrade_settings
from jlpae._support.atomic import PathLike


class StoredEstimator(BaseEstimator):
    """A pickle holds the content of a model file, so it is upgraded as one and needs no more."""

    # The attributes that `_unpack` sets and that hold objects of private classes.
    _PRIVATE_STATE: ClassVar[tuple[str, ...]]

    notes_: dict[str, Any]
    _fitted_with: dict[str, Any]  # the parameters of the fit; `set_params` may change them later

    def _pack(self) -> tuple[Header, Arrays]:
        """The fitted model. The header's "code" lists the parameters that cannot be stored."""
        raise NotImplementedError

    def _unpack(self, header: Header, arrays: Arrays, code: Mapping[str, Any]) -> None:
        """Take on the parameters and the fit that `_pack` gave."""
        raise NotImplementedError

    def _write(self, path: PathLike, notes: Mapping[str, Any] | None) -> None:
        header, arrays = self._pack()
        write_model_file(path, {**header, "notes": {**self.notes_, **(notes or {})}}, arrays)

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        kind = type(self)
        if kind.__module__.startswith("jlpae."):
            return _PublicClass(kind.__name__), (), self.__getstate__()
        return super().__reduce_ex__(protocol)  # a subclass has a home of its own

    def __getstate__(self) -> dict[str, Any]:
        state = dict(vars(self))
        if "_fitted" in state:
            header, arrays = self._pack()
            code = {name: self._fitted_with[name] for name in header.get("code", ())}
            state = {key: value for key, value in state.items() if key not in self._PRIVATE_STATE}
            state["_model_file"] = header_text(header), dict(arrays), code
        parts = describe_parts(state)
        return {**{key: state[key] for key in state if key not in parts}, "_parts": parts}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = {**self._earlier_parameters(), **state}  # an earlier release had fewer
        state = _with_parts(state)
        if "_fitted" in state:
            state = self._upgrade_first_pickle(state)
        if "_model_file" in state:
            text, arrays, code = state.pop("_model_file")
            self._unpack(current_header(json.loads(text), "The pickle"), arrays, code)
        self.__dict__.update(state)

    def _own_parameters(self) -> dict[str, Any]:
        """Without any that a subclass has added."""
        return {
            name: getattr(self, name, value) for name, value in self._default_parameters().items()
        }

    def _default_parameters(self) -> dict[str, Any]:
        ours = next(kind for kind in type(self).__mro__ if kind.__module__.startswith("jlpae."))
        return ours().get_params(deep=False)

    def _earlier_parameters(self) -> dict[str, Any]:
        return {n: EARLIER_DEFAULTS.get(n, v) for n, v in self._default_parameters().items()}

    def _upgrade_first_pickle(self, state: dict[str, Any]) -> dict[str, Any]:
        """Release 0.1.0 pickled its private objects, which `moved.py` has found again."""
        record = state.pop("_notes")
        fitted_with = _with_parts(
            {n: state["_fitted_with"].get(n, v) for n, v in self._earlier_parameters().items()}
        )
        if "_report" in state:
            state["_summary"] = state.pop("_report")
        self.__dict__.update(state, notes_=record, _fitted_with=fitted_with)
        return _with_parts(self.__getstate__())


def _with_parts(state: dict[str, Any]) -> dict[str, Any]:
    """With the parameters that were stored as descriptions, and with today's settings."""
    parts = dict(state.pop("_parts", {}))
    if "start" in (old := getattr(state.get("settings"), "__dict__", {})):  # pickled whole
        parts["settings"] = {"name": "jlpae:Settings", "fields": old}
    if parts.get("settings", {}).get("name") == "jlpae:Settings":
        state = upgrade_settings({**state, "settings": parts["settings"]["fields"]}, parts)
        parts["settings"] = {**parts["settings"], "fields": state["settings"]}
    return state | rebuild_parts(parts)


class _PublicClass:
    """Stands for `jlpae.<name>` in a pickle, and is that class when it is read."""

    def __init__(self, name: str) -> None:
        self._path = f"jlpae:{name}"

    def __call__(self) -> Any:  # `copy` calls it without pickling it
        return pkgutil.resolve_name(self._path)()

    def __reduce__(self) -> tuple[Any, ...]:
        return pkgutil.resolve_name, (self._path,)
