"""Weka's ARFF files."""

import io
import shlex
from typing import Any

import arff
import pandas as pd

from jlpae._files.sources import read_text
from jlpae._files.table import Request, Sheet, typed_if_exact


class _TextDecoder(arff.ArffDecoder):
    """Leaves cells as text. liac-arff has no dates, and would make 007 and 7.5 the integer 7."""

    carried: tuple[str, ...] = ()  # nominal, text and dates

    def _decode_attribute(self, line: str) -> tuple[str, Any]:
        words = shlex.shlex(rest := io.StringIO(line), posix=True)
        words.whitespace_split, words.commenters, words.escapedquotes = True, "", "'\""
        _, name, kind = next(words), next(words), rest.read().strip()
        self.carried += () if kind.lower().startswith(("numeric", "real", "integer")) else (name,)
        nominal = kind.startswith("{") and super()._decode_attribute(f"@attribute _ {kind}")[1]
        return name, nominal or "STRING"

    def _decode_relation(self, line: str) -> str:
        return ""


def read(request: Request) -> Sheet:
    content = (decoder := _TextDecoder()).decode(io.StringIO(read_text(request), newline=None))
    names = [name for name, _ in content["attributes"]]
    frame = pd.DataFrame(content["data"], columns=names, dtype=object).apply(typed_if_exact)
    return Sheet(frame, names, carry=decoder.carried, decimal=".")
