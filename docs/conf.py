"""Sphinx's settings for the manual."""

import re
from typing import Any

project = html_title = "jlpae"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme = "furo"
html_show_copyright = False
myst_heading_anchors = 3
default_role = "literal"
autodoc_default_options = {"members": True, "exclude-members": "__init__, __new__"}
autodoc_member_order = "bysource"
autodoc_inherit_docstrings = False
autodoc_typehints = "none"
autodoc_preserve_defaults = True
napoleon_use_ivar = True
napoleon_use_rtype = False
strip_signature_backslash = True  # or fitted attributes would lose their last underscore


def _skip(app: Any, what: str, name: str, member: Any, *_: Any) -> bool | None:
    """Leave out what scikit-learn and named tuples add to a class."""
    is_added = re.fullmatch(r"set_\w+_request", name) or "Alias for field" in str(member.__doc__)
    return True if is_added else None


def _signature(app: Any, what: str, name: str, member: Any, _: Any, text: str, result: str) -> Any:
    """Leave out the two fields that Flax gives every module."""
    return text and re.sub(r", parent=.*name=None", "", text), result


def setup(app: Any) -> None:
    app.connect("autodoc-skip-member", _skip)
    app.connect("autodoc-process-signature", _signature)
