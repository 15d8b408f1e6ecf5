"""The ways of spelling a number, and how to tell which of them a long column uses without matching every value."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..spreadsheet import MISSING

GAPS = r" '\x{a0}\x{202f}\x{2009}\x{2019}"
_SIGN, _POWER = r"[-+\x{2212}]?", r"(e[-+]?\d+)?"
_LEAD = rf"{_SIGN}[1-9]\d{{0,2}}"
KINDS = {
    "code": r"0\d+",
    "integer": rf"{_SIGN}\d{{1,18}}",
    ". unsure": rf"{_LEAD}\.\d{{3}}",
    ".": rf"{_SIGN}(\d+\.\d*|\.\d+){_POWER}",
    ", unsure": rf"{_LEAD},\d{{3}}",
    ",": rf"{_SIGN}\d*,\d+{_POWER}",
    "long": r"-?\d+",
    "float": rf"{_SIGN}(\d+e[-+]?\d+|inf|infinity)",
    "spaced": rf"{_LEAD}([{GAPS}]\d{{3}})+",
    ". grouped": rf"{_LEAD}([,{GAPS}]\d{{3}})+(\.\d*)?",
    ", grouped": rf"{_LEAD}([.{GAPS}]\d{{3}})+(,\d*)?",
}
"""A kind that starts with a mark shows that to be the decimal mark; an unsure one could be thousands instead.

Of its digits, a value's kind depends only on whether the first is 0. `examples` relies on that.
"""
_SHAPED = "|".join(pattern for kind, pattern in KINDS.items() if kind != "long")  # A long one's type is in its digits.
_SIGN_BYTES = np.zeros(256, np.int32)
_SIGN_BYTES[[ord("+"), ord("-"), "\N{MINUS SIGN}".encode()[0]]] = 1, 1, 3


def match(texts: pa.Array, pattern: str) -> pa.Array:
    return pc.match_substring_regex(texts, f"(?i)^(?:{pattern})$")


def examples(texts: pa.Array) -> pa.Array | None:
    """The first value of each shape, in order, or `None` unless all are numbers or stand for NULL. None may be null."""
    coded = pc.dictionary_encode(_shapes(texts))
    # Shapes are numbered as they first appear.
    firsts = np.searchsorted(np.maximum.accumulate(coded.indices.to_numpy()), range(len(coded.dictionary)))
    found = texts.take(firsts)
    return found if pc.all(match(found, f"{_SHAPED}|{MISSING}|")).as_py() else None


def _shapes(texts: pa.Array) -> pa.Array:
    """Every digit as 9, but for a leading 0."""
    _, ends, data = texts.buffers()
    offsets = np.frombuffer(ends, np.int32, len(texts) + 1, 4 * texts.offset)
    characters = np.frombuffer(data, np.uint8)[offsets[0] : offsets[-1]]
    if not len(characters):
        return texts
    offsets = offsets - offsets[0]
    shapes = ord("9") - characters
    shapes *= shapes < 10
    shapes += characters
    leads = offsets[:-1] + _SIGN_BYTES.take(characters.take(offsets[:-1], mode="clip"))
    shapes.put(leads[characters.take(leads, mode="clip") == ord("0")], ord("0"), mode="clip")
    return pa.StringArray.from_buffers(len(texts), pa.py_buffer(offsets), pa.py_buffer(shapes))
