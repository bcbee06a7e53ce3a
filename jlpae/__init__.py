"""Maps of data that keep its local distances.

Names load on first use, so importing the package touches no device and changes no JAX setting.
"""

import lazy_loader as _lazy_loader

from jlpae._storage.upgrades import register_moved_modules as _register_moved_modules
from jlpae._support import signals as _signals  # noqa: F401 (from now on, it notes forks)

__version__ = "0.2.0"
__getattr__, __dir__, __all__ = _lazy_loader.attach_stub(__name__, __file__)
_register_moved_modules()
