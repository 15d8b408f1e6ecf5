"""What the positions along a dimension stand for."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from xxhash import xxh3_128

from .types import Type
from .values import Values


@dataclass(frozen=True, eq=False)
class Labels:
    """One value per position, and never NULL except as NaN in a float. Equal contents are equal labels."""

    name: str
    """Empty for the labels that the dimension's own name means."""
    type: Type
    values: Values

    @cached_property
    def digest(self) -> bytes:
        hasher, is_text = xxh3_128(self.type.encode()), self.type == "text"
        hasher.update(
            repr(self.values.tolist()).encode() if is_text else np.ascontiguousarray(self.values).view("u1").data
        )
        return hasher.digest()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Labels) and (self.name, self.digest) == (other.name, other.digest)

    def __hash__(self) -> int:
        return hash((self.name, self.digest))
