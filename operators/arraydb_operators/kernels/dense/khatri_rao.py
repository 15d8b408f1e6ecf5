"""The Khatri-Rao product of small matrices."""

from collections.abc import Sequence

from arraydb_storage.schema.values import Values


def khatri_rao(factors: Sequence[Values]) -> Values:
    """The row-wise Kronecker product of R x I matrices; the last one's index runs fastest."""
    product = factors[-1]
    for factor in factors[-2::-1]:
        product = (factor[:, :, None] * product[:, None, :]).reshape(len(factor), -1)
    return product
