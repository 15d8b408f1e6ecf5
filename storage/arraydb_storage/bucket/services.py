"""Checking a URL, and choosing the service that reaches it."""

from collections.abc import Mapping
from typing import Any

from ..errors import QueryError
from ..urls import SCHEMES, redacted, scheme_of
from .s3 import S3
from .service import Service
from .web import OPTIONS, Web

_SERVICES = {"s3": S3, "gs": Service, "az": Service, "https": Web, "http": Web}


def service_of(url: str, options: Mapping[str, Any] | None, *, writing: bool = False) -> tuple[Service, str]:
    """Return the service of a URL, and the URL without its secrets, which the service keeps.

    `options` are fsspec's. Those under the name of a scheme, as in `{"s3": {"anon": True}}`, apply to it alone.
    """
    scheme, rest = scheme_of(url), url.partition("://")[2]
    is_web, public = _SERVICES.get(scheme) is Web, redacted(f"{scheme}://{rest}")
    if (
        scheme not in _SERVICES
        or "::" in rest.partition("?")[0].rpartition("]")[2]
        or "://" in public[len(scheme) + 3 :]
    ):
        raise QueryError(f"'{public}' is not a URL that can be used; give a path, or {'://, '.join(SCHEMES)}://")
    if public != f"{scheme}://{rest}" and not is_web:
        raise QueryError(f"'{public}' takes no password and no query string; give credentials as storage_options")
    if writing and is_web:
        raise QueryError(f"cannot write '{public}': a web server can only be read; use s3://, gs:// or az://")
    options = options or {}
    own = {name: value for name, value in options.items() if (name in OPTIONS if is_web else name not in SCHEMES)}
    own |= options.get(scheme, {})
    return _SERVICES[scheme](f"{scheme}://{rest}", own), public.rstrip("/")
