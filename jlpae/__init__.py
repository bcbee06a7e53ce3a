"""Maps of data that keep its local distances.

Names load on first use, so importing the package touches no device and changes no JAX setting.
"""

import lazy_loader as _lazy_loader

__version__ = "0.1.0"
__getattr__, __dir__, __all__ = _lazy_loader.attach_stub(__name__, __file__)
