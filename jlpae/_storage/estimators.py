"""What both estimators do to be saved, loaded and pickled."""

import json
import pkgutil
from collections.abc import Mapping
from typing import Any, ClassVar, SupportsIndex

from sklearn.base import BaseEstimator

import jlpae
from jlpae._storage import model_file
from jlpae._storage.model_file import Arrays, Header, damaged, describe_parts, rebuild_parts
from jlpae._storage.upgrades import EARLIER_DEFAULTS, upgrade_header, upgrade_settings
from jlpae._support.atomic import PathLike
from jlpae._support.errors import InputError


def load(path: PathLike, **code: Any) -> Any:
    """Load the `LPAE` or `LLLVM` that `save` wrote.

    Parameters
    ----------
    path : str or path
    **code
        Code is never stored. If the model was fitted with your own ``encoder``, ``decoder``,
        ``prior``, ``graph`` or ``metric``, pass the same again under that name. Parts of jlpae
        itself, such as an `MLP`, load without that.
    """
    header, arrays = model_file.read_model_file(path)
    if header.get("kind") not in ("LPAE", "LLLVM") or type(header.get("code", [])) is not list:
        raise damaged(path, "its header does not say what kind of model it is")
    needed = header.get("code", [])
    if lacking := [name for name in needed if code.get(name) is None]:
        raise InputError(
            f"{path} was fitted with your own {lacking[0]}, and code is not stored. "
            f"Pass it again in Python: jlpae.load(path, {lacking[0]}=...)."
        )
    if spare := sorted(code.keys() - {*needed, *header.get("parts", {})}):
        raise InputError(f"{path} was not fitted with your own {spare[0]}; leave {spare[0]}= out.")
    model = getattr(jlpae, header["kind"])()
    try:
        model._unpack(header, arrays, code)  # noqa: SLF001
        model.notes_ = dict(header["notes"])
    except KeyError as error:
        raise damaged(path, f"it lacks {error}") from error
    except (ValueError, TypeError, AttributeError, IndexError) as error:
        cause = str(error).rstrip(".")
        if code:
            raise InputError(f"{path} does not fit the {' and '.join(code)}: {cause}.") from error
        raise damaged(path, cause) from error
    return model


class _PublicClass(str):
    """Stands for a class in a pickle by its public name, since its private module may move."""

    def __call__(self) -> Any:  # `copy` calls it without pickling it
        return pkgutil.resolve_name(self)()

    def __reduce__(self) -> tuple[Any, ...]:
        return pkgutil.resolve_name, (str(self),)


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

    def _contents(self) -> tuple[Header, Arrays]:
        header, arrays = self._pack()
        return {**header, "feature_names": getattr(self, "feature_names_in_", None)}, arrays

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        if not type(self).__module__.startswith("jlpae."):  # a subclass has a home of its own
            return super().__reduce_ex__(protocol)
        return _PublicClass(f"jlpae:{type(self).__name__}"), (), self.__getstate__()

    def __getstate__(self) -> dict[str, Any]:
        state = dict(vars(self))
        if "_fitted" in state:
            header, arrays = self._contents()
            code = {name: self._fitted_with[name] for name in header.get("code", ())}
            state = {key: value for key, value in state.items() if key not in self._PRIVATE_STATE}
            state["_model_file"] = model_file.header_text(header), dict(arrays), code
        parts = describe_parts(state)
        return {**{key: state[key] for key in state if key not in parts}, "_parts": parts}

    def __setstate__(self, state: dict[str, Any]) -> None:
        # An earlier release had fewer parameters.
        earlier = {n: EARLIER_DEFAULTS.get(n, v) for n, v in self._default_parameters().items()}
        state = _with_parts(earlier | state)
        if "_fitted" in state:  # release 0.1.0 pickled its private objects; see `MOVED`
            used = state["_fitted_with"]  # with any that a subclass has added
            state["_fitted_with"] = _with_parts({n: used.get(n, v) for n, v in earlier.items()})
            renamed = {"_notes": "notes_", "_report": "_summary"}
            self.__dict__.update({renamed.get(name, name): state[name] for name in state})
            state = _with_parts(self.__getstate__())
        if "_model_file" in state:
            text, arrays, code = state.pop("_model_file")
            self._unpack(upgrade_header(json.loads(text), "The pickle"), arrays, code)
        self.__dict__.update(state)

    def _own_parameters(self) -> dict[str, Any]:
        """Without any that a subclass has added."""
        return {n: getattr(self, n, default) for n, default in self._default_parameters().items()}

    def _default_parameters(self) -> dict[str, Any]:
        ours = next(kind for kind in type(self).__mro__ if kind.__module__.startswith("jlpae."))
        return ours().get_params(deep=False)


def _with_parts(state: dict[str, Any]) -> dict[str, Any]:
    """With the parameters that were stored as descriptions, and with today's settings."""
    parts = dict(state.pop("_parts", {}))
    if "start" in (old := getattr(state.get("settings"), "__dict__", {})):  # pickled whole
        parts["settings"] = {"name": "jlpae:Settings", "fields": old}
    if parts.get("settings", {}).get("name") == "jlpae:Settings":
        state = upgrade_settings({**state, "settings": parts["settings"]["fields"]}, parts)
        parts["settings"] = {**parts["settings"], "fields": state["settings"]}
    return state | rebuild_parts(parts)
