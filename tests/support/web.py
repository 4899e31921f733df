"""A web server on loopback whose habits a test chooses.

It runs in the test's process, so files that come from it must be read and not mapped.
"""

import contextlib
import hashlib
import ssl
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

LONG_AGO = "Tue, 14 Nov 2023 22:13:20 GMT"


@dataclass
class File:
    data: bytes
    etag: str | None = "strong"  # Or "weak".
    modified: str | None = None
    ranges: bool = True
    longest_range: int | None = None
    framing: str | None = "length"  # Or "chunks"; with neither, the connection's end is the file's.
    # The next replies that are longer than these numbers of bytes break off after them.
    breaks: list[int] = field(default_factory=list)

    def __post_init__(self):
        self.digest = hashlib.md5(self.data).hexdigest()

    def __call__(self, request):
        status, headers, body = 200, {}, self.data
        if self.etag:
            headers["ETag"] = f'"{self.digest}"' if self.etag == "strong" else 'W/"same"'
        if self.modified:
            headers["Last-Modified"] = self.modified
        if self.ranges and (wanted := request.headers["Range"]):
            first, last = map(int, wanted.removeprefix("bytes=").split("-"))
            body = self.data[first : last + 1][: self.longest_range]
            status, span = (206, f"{first}-{first + len(body) - 1}") if body else (416, "*")
            headers["Content-Range"] = f"bytes {span}/{len(self.data)}"
        if self.framing == "length":
            headers["Content-Length"] = len(body)
        elif self.framing == "chunks":
            headers["Transfer-Encoding"] = "chunked"
            body = b"%x\r\n%s\r\n0\r\n\r\n" % (len(body), body)
        if self.breaks and len(body) > self.breaks[0] and (request.headers["Range"] != "bytes=0-0"):
            body = body[: self.breaks.pop(0)]
        return status, headers, body


def redirect(location, status=302):
    return lambda request: (status, {"Location": location, "Content-Length": 0}, b"")


def refusal(status):
    """As many servers do, it quotes the request."""

    def answer(request):
        body = f"{request.path} {request.headers}".encode()
        return status, {"Content-Length": len(body)}, body

    return answer


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        self.server.requests.append(self)
        page = self.server.pages.get(self.path.partition("?")[0], refusal(404))
        status, headers, body = page(self)
        self.send_response_only(status)
        usual = {"Date": self.date_time_string(), "Connection": "close"}
        for name, value in {**usual, **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


class Site(ThreadingHTTPServer):
    """`pages` maps a path to a function from the request to (status, headers, body)."""

    request_queue_size = 128

    def __init__(self, handler, keys):
        super().__init__(("127.0.0.1", 0), handler)
        self.pages, self.requests = {}, []
        self.origin = f"{'https' if keys else 'http'}://127.0.0.1:{self.server_port}"
        if keys:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(keyfile=keys[0], certfile=keys[1])
            self.socket = context.wrap_socket(self.socket, server_side=True)

    def add(self, path, page):
        self.pages[path] = page
        return self.origin + path

    def downloads(self):
        """The requests that ask for more than the file's version."""
        return [each for each in self.requests if each.headers["Range"] != "bytes=0-0"]

    def handle_error(self, request, client_address):
        """ckptfs hangs up on replies that it does not need, which is no error."""
        with contextlib.suppress(ConnectionError, ssl.SSLError):
            raise


@contextlib.contextmanager
def web_site(keys=None, handler=Handler):
    with Site(handler, keys) as site:
        threading.Thread(target=site.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield site
        finally:
            site.shutdown()
