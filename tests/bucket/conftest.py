import itertools

import pytest
import s3fs

import arraydb
from buckets import listening, s3_application, s3_environment, s3_options, web_application

_numbers = itertools.count()


@pytest.fixture(scope="session")
def s3_server():
    with listening(s3_application()) as server:
        yield server


@pytest.fixture
def s3(s3_server, monkeypatch):
    """The server, with an empty bucket of its own at `s3.bucket`."""
    for name, value in s3_environment(s3_server.url).items():
        monkeypatch.setenv(name, value)
    s3_server.fault, s3_server.options = None, s3_options(s3_server.url)
    s3_server.files = s3fs.S3FileSystem(**s3_server.options, use_listings_cache=False)
    s3_server.bucket = f"s3://bucket{next(_numbers)}"
    s3_server.files.call_s3("create_bucket", Bucket=s3_server.bucket[5:])

    def upload(path):
        url = f"{s3_server.bucket}/{path.name}"
        s3_server.files.put(f"{path}/" if path.is_dir() else str(path), url, recursive=path.is_dir())
        s3_server.requests.clear()
        return url

    s3_server.upload = upload
    return s3_server


@pytest.fixture
def web(tmp_path):
    """A web server of the files in `tmp_path`."""
    with listening(web_application(tmp_path)) as server:
        server.upload = lambda path: f"{server.url}/{path.name}"
        yield server


@pytest.fixture(params=["s3", "web"])
def server(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def db(s3, tmp_path):
    with arraydb.connect(tmp_path / "test.adb", storage_options=s3.options) as connection:
        yield connection
