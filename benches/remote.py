"""Loads on an S3 server whose every answer takes 40 ms longer, and the round trips that they wait for."""

import http.client
import os
import socket
import subprocess
import tempfile
import threading
import time
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Self

DELAY_SECONDS = 0.04
KEYS = {"AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "not-a-secret"}


@dataclass
class Request:
    started: float
    ended: float
    size: int


def longest_chain(requests: list[Request]) -> int:
    """The most requests of which each began after the one before had ended."""
    count = 0
    last_end = 0.0
    for request in sorted(requests, key=lambda request: request.ended):
        if request.started >= last_end:
            count += 1
            last_end = request.ended
    return count


def free_ports(count: int) -> list[int]:
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [own.getsockname()[1] for own in sockets]
    for own in sockets:
        own.close()
    return ports


class SlowS3:
    """SeaweedFS behind a proxy, both on loopback. Within the `with` block the environment points to it."""

    def __init__(self, weed: Path, folder: Path) -> None:
        self.requests: list[Request] = []
        self.data = tempfile.TemporaryDirectory(dir=folder)
        ports = iter(free_ports(8))
        options = {
            f"-{part}.port{kind}": next(ports) for part in ["master", "volume", "filer", "s3"] for kind in ["", ".grpc"]
        }
        self.port = options["-s3.port"]
        self.server = subprocess.Popen(
            [
                *(weed, "server", f"-dir={self.data.name}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1"),
                *(
                    "-master.telemetry=false",
                    "-master.volumeSizeLimitMB=256",
                    "-volume.max=64",
                    "-s3",
                    "-s3.port.iceberg=0",
                ),
                *(f"{name}={port}" for name, port in options.items()),
            ],
            env=os.environ | KEYS,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        self.proxy = ThreadingHTTPServer(("127.0.0.1", 0), self.handler(), bind_and_activate=False)
        self.proxy.request_queue_size = 512

    def handler(self) -> type[BaseHTTPRequestHandler]:
        store = self

        class Forward(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"
            disable_nagle_algorithm = True

            def forward(self) -> None:
                started = time.perf_counter()
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                time.sleep(DELAY_SECONDS)
                connection = http.client.HTTPConnection("127.0.0.1", store.port)
                connection.request(self.command, self.path, body, dict(self.headers))
                response = connection.getresponse()
                answer = response.read()
                connection.close()
                store.requests.append(Request(started, time.perf_counter(), len(body) + len(answer)))
                self.send_response_only(response.status)
                for name, value in response.getheaders():
                    if name.lower() != "transfer-encoding":
                        self.send_header(name, value)
                if response.getheader("Content-Length") is None:
                    self.send_header("Content-Length", str(len(answer)))
                self.end_headers()
                self.wfile.write(answer)

            do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = forward

        return Forward

    def __enter__(self) -> Self:
        self.proxy.server_bind()
        self.proxy.server_activate()
        threading.Thread(target=self.proxy.serve_forever, daemon=True).start()
        self.outer_environment = dict(os.environ)
        os.environ |= KEYS | {"AWS_ENDPOINT": f"http://127.0.0.1:{self.proxy.server_port}", "AWS_ALLOW_HTTP": "true"}
        retries = ["--retry", "60", "--retry-delay", "1", "--retry-all-errors"]
        make_bucket = ["curl", "--silent", "--fail", "--noproxy", "*", *retries, "--request", "PUT"]
        signed = ["--aws-sigv4", "aws:amz:us-east-1:s3", "--user", ":".join(KEYS.values())]
        subprocess.run([*make_bucket, *signed, f"http://127.0.0.1:{self.port}/bench"], check=True, capture_output=True)
        return self

    def __exit__(self, *_: object) -> None:
        os.environ.clear()
        os.environ |= self.outer_environment
        self.proxy.shutdown()
        self.server.kill()
        self.server.wait()
        self.data.cleanup()

    def take_requests(self) -> list[object]:
        """How many there were since the last call, how many of them in a row, and the MB that they moved."""
        requests = self.requests
        self.requests = []
        return [len(requests), longest_chain(requests), f"{sum(request.size for request in requests) / 1e6:.1f}"]
