"""The table of model families. Each entry becomes an operator in SQL and a function in Python."""

from typing import Any

from .cp.family import CpFamily
from .family import Family
from .parafac2.family import Parafac2Family
from .pca.family import PcaFamily
from .tt.family import TtFamily
from .tucker.family import TuckerFamily

FAMILIES: list[Family[Any, Any]] = [
    CpFamily(),
    TuckerFamily(),
    PcaFamily(),
    TtFamily(),
    Parafac2Family(),
]
