"""Names for the pytrees that travel through training."""

from typing import Any, TypeAlias

# Python's types cannot describe a pytree, so these say only what it holds.
PyTree: TypeAlias = Any
Params: TypeAlias = Any  # Flax's nested dict of arrays, without the outer {"params": ...}
Variables: TypeAlias = Any  # {"params": ...}, and any other collection, such as "batch_stats"
Aux: TypeAlias = Any  # side data: arrays whose first axis runs over the rows, or None


def as_variables(given: Params | Variables) -> Variables:
    return dict(given) if "params" in given else {"params": given}


def state_of(variables: Variables) -> Variables:
    """What networks hold beside their parameters."""
    return {name: tree for name, tree in variables.items() if name != "params"}
