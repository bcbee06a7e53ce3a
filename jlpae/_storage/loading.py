"""Opening a model file of either kind."""

from typing import Any

import jlpae
from jlpae._storage.model_file import damaged, read_model_file
from jlpae._support.atomic import PathLike
from jlpae._support.errors import InputError

_KINDS = ("LPAE", "LLLVM")


def load(path: PathLike, **code: Any) -> Any:
    """Load a model that `save` wrote.

    Parameters
    ----------
    path : str or path
    **code
        Code is never stored. If the model was fitted with your own ``encoder``, ``decoder``,
        ``prior``, ``graph`` or ``metric``, pass the same again under that name. Parts of jlpae
        itself, such as an `MLP`, load without that.

    Returns
    -------
    LPAE or LLLVM
    """
    header, arrays = read_model_file(path)
    if header.get("kind") not in _KINDS:
        raise damaged(path, f"it holds an unknown kind of model, {header.get('kind')!r}")
    needed = header.get("code", [])
    if not isinstance(needed, list):
        raise damaged(path, "its header does not list the code that it needs")
    for name in needed:
        if code.get(name) is None:
            raise InputError(
                f"{path} was fitted with your own {name}, and code is not stored. "
                f"Pass it again in Python: jlpae.load(path, {name}=...)."
            )
    for name in code:
        if name not in needed and name not in header.get("parts", {}):
            raise InputError(f"{path} was not fitted with your own {name}; leave {name}= out.")
    model = getattr(jlpae, header["kind"])()
    try:
        model._unpack(header, arrays, code)  # noqa: SLF001 (see StoredEstimator)
        model.notes_ = dict(header["notes"])
    except KeyError as error:
        raise damaged(path, f"it lacks {error}") from error
    except (ValueError, TypeError, AttributeError, IndexError) as error:
        cause = str(error).rstrip(".")
        if code:
            raise InputError(f"{path} does not fit the {' and '.join(code)}: {cause}.") from error
        raise damaged(path, cause) from error
    return model
