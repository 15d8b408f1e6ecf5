"""Importing the optional libraries that only an extra installs."""

from importlib import import_module
from typing import Any

from arraydb_storage import QueryError


def optional(module: str, extra: str) -> Any:
    """Import a module, or say how to install it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise QueryError(
            f"this needs {module.partition('.')[0]}; run pip install '.[{extra}]' in the folder of arraydb's source"
        ) from error
