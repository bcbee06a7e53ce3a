"""Opening a model file of either kind."""

from typing import Any

import jlpae
from jlpae._fitting.model_file import NOTES, damaged, read_model_file
from jlpae._support.atomic import PathLike

_KINDS = ("LPAE", "LLLVM")


def load(path: PathLike, **code: Any) -> Any:
    """Load a model that `save` wrote.

    Parameters
    ----------
    path : str or path
    **code
        Code is never stored. If the model was fitted with your own ``encoder``, ``decoder``,
        ``prior``, ``graph`` or ``metric``, pass the same again under that name.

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
            raise ValueError(
                f"{path} was fitted with your own {name}, and code is not stored. "
                f"Pass it again in Python: jlpae.load(path, {name}=...)."
            )
    for name in code:
        if name not in needed:
            raise ValueError(f"{path} was not fitted with your own {name}; leave {name}= out.")
    try:
        model = getattr(jlpae, header["kind"])._restore(header, arrays, **code)
    except KeyError as error:
        raise damaged(path, f"it lacks {error}") from error
    except (ValueError, TypeError, AttributeError, IndexError) as error:
        cause = str(error).rstrip(".")
        if code:
            raise ValueError(f"{path} does not fit the {' and '.join(code)}: {cause}.") from error
        raise damaged(path, cause) from error
    model._notes = {NOTES: header[NOTES]} if NOTES in header else {}
    return model
