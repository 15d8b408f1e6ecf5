"""An S3 server and a web server on loopback, which count what they send, and can be made slow or faulty."""

import logging
import threading
import time
from contextlib import contextmanager
from typing import NamedTuple

from werkzeug.exceptions import HTTPException
from werkzeug.serving import make_server
from werkzeug.utils import send_from_directory

KEY, SECRET = "dummy-key", "dummy-secret"


class Request(NamedTuple):
    method: str
    path: str
    query: str
    nbytes: int
    """Of the body that was sent or received."""


class Watched:
    """A WSGI application around another. `fault` is given each request, and may answer it instead."""

    def __init__(self, application, delay=0.0):
        self.application, self.delay = application, delay
        self.requests, self.fault, self.url = [], None, ""

    def __call__(self, environ, start_response):
        time.sleep(self.delay)
        if self.fault and (answer := self.fault(environ, start_response)) is not None:
            return answer
        answer = self.application(environ, start_response)
        body = b"".join(answer)
        getattr(answer, "close", list)()
        nbytes = len(body) + int(environ.get("CONTENT_LENGTH") or 0)
        self.requests.append(Request(environ["REQUEST_METHOD"], environ["PATH_INFO"], environ["QUERY_STRING"], nbytes))
        return [body]

    @property
    def nbytes(self):
        return sum(each.nbytes for each in self.requests)


@contextmanager
def listening(application, delay=0.0):
    logging.getLogger("werkzeug").setLevel(logging.CRITICAL)
    watched = Watched(application, delay)
    server = make_server("127.0.0.1", 0, watched, threaded=True)
    watched.url = f"http://127.0.0.1:{server.port}"
    thread = threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True)
    thread.start()
    try:
        yield watched
    finally:
        server.shutdown()
        thread.join()


def s3_application():
    from moto.server import DomainDispatcherApplication, create_backend_app

    return DomainDispatcherApplication(create_backend_app)


def web_application(folder):
    def application(environ, start_response):
        try:
            response = send_from_directory(folder, environ["PATH_INFO"].lstrip("/"), environ)
        except HTTPException as error:
            response = error
        return response(environ, start_response)

    return application


def s3_options(url):
    return {"endpoint_url": url, "key": KEY, "secret": SECRET, "client_kwargs": {"region_name": "us-east-1"}}


def s3_environment(url):
    """The same for a command, with every other source of credentials turned off."""
    return {
        "AWS_ENDPOINT_URL": url,
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": "/dev/null",
        "AWS_SHARED_CREDENTIALS_FILE": "/dev/null",
    }
