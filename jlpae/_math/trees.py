"""Names for the pytrees that travel through training."""

from typing import Any, TypeAlias

# Python's types cannot describe a pytree, so these say only what it holds.
PyTree: TypeAlias = Any
Params: TypeAlias = Any  # Flax's nested dict of arrays, without the outer {"params": ...}
Aux: TypeAlias = Any  # side data: arrays whose first axis runs over the rows, or None
