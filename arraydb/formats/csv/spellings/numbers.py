"""The ways of spelling a number, and a fast way to find which of them a long column uses."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...spreadsheet_escaping import MISSING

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
"""The kinds of number.

A kind named after a mark proves it to be the decimal mark, unless it is "unsure": then the mark could separate
thousands.

A value's kind does not depend on its digits, except on whether the first is 0. `examples` relies on that.
"""
_SHAPED = "|".join(pattern for kind, pattern in KINDS.items() if kind != "long")  # A long one's type is in its digits.
_GROUPED_INTEGER = rf"{_LEAD}([.,{GAPS}]\d{{3}}){{5,}}"
_LARGE_INTEGER = rf"{_SIGN}0*(9\d{{15}}|[1-9]\d{{16,}})"
"""With `_GROUPED_INTEGER`, this matches every integer from 2^53 on, where a float64 no longer holds them all."""
_SIGN_BYTES = np.zeros(256, np.int32)
_SIGN_BYTES[[ord("+"), ord("-"), "\N{MINUS SIGN}".encode()[0]]] = 1, 1, 3


def match(texts: pa.Array, pattern: str) -> pa.Array:
    return pc.match_substring_regex(texts, f"(?i)^(?:{pattern})$")


def any_contains(texts: pa.Array, pattern: str) -> bool:
    return bool(pc.any(pc.match_substring_regex(texts, pattern)).as_py())


def large_integers(texts: pa.Array) -> pa.Array:
    """Those of the texts that may be integers too large for a float64 to hold exactly."""
    long = texts.filter(pc.greater(pc.binary_length(texts), 15))
    return long.filter(match(long, f"{_LARGE_INTEGER}|{_GROUPED_INTEGER}")) if len(long) else long


def to_integer(text: str) -> int:
    """The value of a large integer, or of its first digits if it has more than any type holds."""
    digits = text if text.isdigit() else re.sub(r"\D", "", text)
    return int(digits.lstrip("0")[:400]) * (-1 if text[0] in "-\N{MINUS SIGN}" else 1)


def first_rounded(integers: pa.Array) -> str | None:
    """The first of some `large_integers` that a float64 would change."""
    texts = (each.as_py() for each in integers)
    return next((text for text in texts if float(str(number := to_integer(text))) != number), None)


def examples(texts: pa.Array) -> pa.Array | None:
    """Return the first value of each shape (see `_shapes`), or `None` unless all are numbers or spell NULL.

    `texts` must have no nulls.

    The first integer that a float64 would round is added, since its shape does not show that.
    """
    coded = pc.dictionary_encode(_shapes(texts))
    # Shapes are numbered as they first appear.
    firsts = np.searchsorted(np.maximum.accumulate(coded.indices.to_numpy()), range(len(coded.dictionary)))
    found = texts.take(firsts)
    if not pc.all(match(found, f"{_SHAPED}|{MISSING}|")).as_py():
        return None
    longest = found.filter(pc.greater(pc.binary_length(found), 15))
    if not len(longest) or not pc.any(match(longest, rf"{_SIGN}\d+|{_GROUPED_INTEGER}")).as_py():
        return found
    if pc.any(match(longest, _GROUPED_INTEGER)).as_py():  # Its type is in its digits.
        return None
    rounded = first_rounded(large_integers(texts))
    return found if rounded is None else pa.concat_arrays([found, pa.array([rounded])])


def _shapes(texts: pa.Array) -> pa.Array:
    """Return the shape of each text: the text with every digit replaced by 9, except a leading 0."""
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
