"""The operators that read their own arguments, which may be formulas: SciDB's AFL, `read` and `to_array`."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from ...language.syntax import Call
from ..plans import Step
from . import making

if TYPE_CHECKING:
    from ..binder import Binder

AFL: dict[str, Callable[["Binder", Call], Step]] = {
    "build": making.build,
    "read": making.read,
    "to_array": making.table_to_array,
}
