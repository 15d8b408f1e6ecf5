"""Confining the URLs that clients name to the prefixes that the server shares, if it shares any."""

import glob
import re
from collections.abc import Sequence

from arraydb_storage import AccessError, QueryError
from arraydb_storage.bucket.services import service_of

_UNSAFE = re.compile(r"[\\%?#;\x00-\x20\x7f]|(^|/)\.{0,2}(/|$)")
"""What a server further on could take for a way up, or for the end of the path."""


class SharedUrls:
    def __init__(self, prefixes: Sequence[str]) -> None:
        self._prefixes = [f"{service_of(each, None)[1]}/" for each in prefixes]
        for given, prefix in zip(prefixes, self._prefixes, strict=True):
            if prefix != f"{given.rstrip('/')}/" or not prefix.partition("://")[2].strip("/") or glob.has_magic(given):
                raise QueryError("--urls takes a bucket or a host, and perhaps a path, without wildcards or a query")

    def checked(self, url: str) -> str:
        if not self._prefixes:
            raise AccessError(f"cannot use '{url}': this server shares no URLs; it would need --urls PREFIX")
        rests = (url.removeprefix(each).rstrip("/") for each in self._prefixes if url.startswith(each))
        if not any(not _UNSAFE.search(rest) for rest in rests):
            raise AccessError(f"'{url}' is not among the URLs that the server shares")
        return url
