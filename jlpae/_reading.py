"""What both estimators offer for reading a map."""


class Readable:
    """A base of `LPAE` and `LLLVM`."""
