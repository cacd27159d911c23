"""A server on loopback that stands for the way to a bucket: slow, counting, and at times down.

The tests use it too.
"""

import http.client
import http.server
import math
import re
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self
from urllib.parse import unquote, urlsplit

Answer = tuple[int, dict[str, str], bytes]
BLOCK_BYTES = 256 << 10


class Link(http.server.ThreadingHTTPServer):
    """Serves the folder `source`, or passes each request on to the URL `source`.

    Each answer starts after `delay` seconds, and a connection carries `rate` bytes a second.
    `before(request)` may change a request, or return a status to answer it with.
    `after(request)` is called once the request has taken effect, and before its answer is sent.
    """

    request_queue_size = 256

    def __init__(self, source: Path | str, delay: float = 0, rate: float = math.inf) -> None:
        super().__init__(("127.0.0.1", 0), Request)
        self.source, self.delay, self.rate = source, delay, rate
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.before: Callable[[Request], int | None] = lambda request: None
        self.after: Callable[[Request], None] = lambda request: None
        self.sends_etags = True
        self.lock = threading.Condition()
        self.running = self.connections = 0
        self.reset()

    def reset(self) -> None:
        self.requests = self.asked = self.sent = self.received = self.most_running = 0

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()

    @contextmanager
    def holding(self, is_held: Callable[["Request"], object]) -> Iterator[threading.Event]:
        """Keeps the requests that `is_held` picks waiting, and yields an event that the first sets.

        They never take effect. Afterwards they are told to try again.
        """
        reached = threading.Event()
        released = threading.Event()

        def hold(request: Request) -> int | None:
            if not is_held(request):
                return None
            reached.set()
            released.wait()
            return 503

        usual, self.before = self.before, hold
        try:
            yield reached
        finally:
            self.before = usual
            released.set()

    def settle(self) -> None:
        """Waits until nothing more can come of the requests of clients that have ended."""
        # Connections are accepted in order, so all earlier ones are counted once this is closed.
        with socket.create_connection(("127.0.0.1", self.server_port)) as last:
            last.shutdown(socket.SHUT_WR)
            last.recv(1)
        with self.lock:
            self.lock.wait_for(lambda: self.connections == 0)

    def process_request(self, request: Any, client_address: Any) -> None:
        with self.lock:
            self.connections += 1
        super().process_request(request, client_address)

    def shutdown_request(self, request: Any) -> None:
        super().shutdown_request(request)
        with self.lock:
            self.connections -= 1
            self.lock.notify_all()

    def handle_error(self, request: Any, client_address: Any) -> None:
        """A client that is killed leaves its connections half used."""


class Request(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Link

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def count(self, **amounts: int) -> None:
        with self.server.lock:
            for name, amount in amounts.items():
                setattr(self.server, name, getattr(self.server, name) + amount)
            self.server.most_running = max(self.server.most_running, self.server.running)

    def answer(self) -> None:
        link, length = self.server, int(self.headers.get("Content-Length", 0))
        self.body = self.rfile.read(length)
        if len(self.body) < length:
            raise ConnectionError
        self.count(requests=1, running=1)
        try:
            time.sleep(link.delay + length / link.rate)
            if status := link.before(self):
                headers: dict[str, str] = {}
                content = b""
            else:
                source = link.source
                served = self.read(source) if isinstance(source, Path) else self.pass_on(source)
                status, headers, content = served
                self.count(received=length, asked=len(content))
            link.after(self)
        finally:
            self.count(running=-1)
        self.send_response_only(status)
        for name, value in {"Content-Length": str(len(content)), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        began = time.monotonic()
        for start in range(0, len(content), BLOCK_BYTES):
            block = memoryview(content)[start : start + BLOCK_BYTES]
            time.sleep(max(0, began + (start + len(block)) / link.rate - time.monotonic()))
            self.count(sent=len(block))
            self.wfile.write(block)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = answer

    def read(self, folder: Path) -> Answer:
        path = folder / unquote(urlsplit(self.path).path).lstrip("/")
        if not path.is_file():
            return 404, {}, b""
        size = path.stat().st_size
        headers = {"ETag": f'"{path.stat().st_mtime_ns}"'} if self.server.sends_etags else {}
        asked = [int(number) for number in re.findall(r"\d+", self.headers.get("Range", ""))]
        if not asked:
            return 200, headers, path.read_bytes()
        start, end = asked[0], min(asked[1] + 1, size) if asked[1:] else size
        if start >= size:
            return 416, {}, b""
        with path.open("rb") as file:
            file.seek(start)
            headers["Content-Range"] = f"bytes {start}-{end - 1}/{size}"
            return 206, headers, file.read(end - start)

    def pass_on(self, url: str) -> Answer:
        upstream = http.client.HTTPConnection(urlsplit(url).netloc)
        try:
            upstream.request(self.command, self.path, self.body, dict(self.headers))
            response = upstream.getresponse()
            own = ("connection", "transfer-encoding")
            headers = {n.title(): v for n, v in response.getheaders() if n.lower() not in own}
            return response.status, headers, response.read()
        finally:
            upstream.close()
