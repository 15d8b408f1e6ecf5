"""Amazon S3 and the stores that speak its protocol. A read is one request, which names the version that it expects."""

import os
from collections.abc import Mapping
from email.utils import parsedate_to_datetime
from typing import Any

from .service import ChangedError, Service, Status

_PART_BYTES, _MOST_PARTS = 8 << 20, 9_000


class S3(Service):
    async def status(self, url: str) -> Status | None:
        try:
            reply = await self.files._call_s3("head_object", **self._address(url))
        except FileNotFoundError:
            return None
        return _status(reply)

    async def get(self, url: str, span: range | None = None, tag: str = "") -> tuple[bytes, Status]:
        from s3fs.core import _error_wrapper  # Deferred: it comes with an extra.

        request = self._address(url) | ({"Range": f"bytes={span.start}-{span.stop - 1}"} if span else {})

        async def once() -> tuple[bytes, Status]:
            reply = await self.files._call_s3("get_object", **request)
            try:
                if tag and reply["ETag"] != tag:
                    raise ChangedError.of(url)
                return await reply["Body"].read(), _status(reply)
            finally:
                reply["Body"].close()

        # As in s3fs's own reads, the wrapper also tries again if the connection drops in the middle of the body.
        found: tuple[bytes, Status] = await _error_wrapper(once, retries=self.files.retries)
        return found

    async def listing(self, prefix: str, most: int | None = None) -> dict[str, Status] | None:
        bucket, key, _ = self.files.split_path(prefix)
        request, found = {"Bucket": bucket, "Prefix": f"{key}/" if key else ""}, dict[str, Status]()
        while most is None or len(found) < most:
            page = await self.files._call_s3("list_objects_v2", **request)
            for each in page.get("Contents", ()):
                if not each["Key"].endswith("/"):  # Some programs mark a folder with an empty object.
                    found[f"s3://{bucket}/{each['Key']}"] = Status(each["Size"], each["ETag"])
            if not page.get("IsTruncated"):
                return found
            request["ContinuationToken"] = page["NextContinuationToken"]
        return None

    async def _put_file(self, url: str, path: str) -> None:
        """The library's default would hold ten parts of 50 MB in memory for each file."""
        part = max(_PART_BYTES, os.path.getsize(path) // _MOST_PARTS)
        await self.files._put_file(path, url, chunksize=part, max_concurrency=2)

    def _address(self, url: str) -> dict[str, str]:
        bucket, key, _ = self.files.split_path(url)
        return {"Bucket": bucket, "Key": key}


def _status(reply: Mapping[str, Any]) -> Status:
    size = int(reply["ContentRange"].rpartition("/")[2]) if reply.get("ContentRange") else reply["ContentLength"]
    date = reply["ResponseMetadata"]["HTTPHeaders"].get("date")
    now = parsedate_to_datetime(date).timestamp() if date else None
    return Status(size, reply["ETag"], reply["LastModified"].timestamp(), now)
