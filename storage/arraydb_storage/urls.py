"""Telling URLs from paths, and hiding the secrets that a URL may carry."""

import os
import re

SCHEMES = "s3", "gs", "az", "https", "http"
"""Those of files and published databases. A server's are `grpc` and `grpc+tls`."""
_USER = re.compile(r"(?i)\b((?:s3|gs|az|https?)://)[^/\s'\"]*@")
_QUERY = re.compile(r"(?i)\b(https?://[^\s'\"?]*)\?[^\s'\"]*|\b((?:s3|gs|az)://[^\s'\"?]*)\?[\w.%-]+=[^\s'\"]*")


def is_url(path: str | os.PathLike[str]) -> bool:
    return "://" in os.fspath(path)


def scheme_of(url: str) -> str:
    return url.partition("://")[0].lower()


def redacted(text: str) -> str:
    """Remove the user, the password and the query string from every URL in a text.

    >>> redacted("cannot read 'https://me:pw@host/a.nc?signature=abc', nor s3://bucket/run?.nc")
    "cannot read 'https://host/a.nc', nor s3://bucket/run?.nc"
    """
    return _QUERY.sub(r"\1\2", _USER.sub(r"\1", text)) if "://" in text else text
