"""Downloads from a local imitation of the Hugging Face Hub."""

import os
import socket
import socketserver
import subprocess
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler

import pytest

CONTENT = b"weights"
FILE_PATH = "/owner/model/resolve/main/model.safetensors"
PROGRAM = """
from paddleseg_ext.models import hub
hub._ENDPOINT_TIMEOUT_SECONDS = {timeout}
print(hub.download_hub_file("owner/model", "model.safetensors").read_text())
"""


class HubHandler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.server.paths.append(self.path)
        self.send_response(200 if self.path == FILE_PATH else 404)
        self.send_header("X-Repo-Commit", "a" * 40)
        self.send_header("ETag", '"1234"')
        self.send_header("Content-Length", str(len(CONTENT)))
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        self.wfile.write(CONTENT)


class SocksHubHandler(HubHandler):
    """Accept a SOCKS5 connection to an IPv4 address, then respond as the host at that address."""

    def handle(self):
        _, method_count = self.rfile.read(2)
        self.rfile.read(method_count)
        self.wfile.write(b"\x05\x00")
        self.rfile.read(10)
        self.wfile.write(b"\x05\x00\x00\x01" + bytes(6))
        super().handle()


@contextmanager
def start_server(handler):
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), handler) as server:
        server.paths = []
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def run_download(tmp_path):
    """Return a function that downloads in a new process, since the client reads its variables on import."""

    def run_program(port, timeout=20, **variables):
        environment = {
            name: value
            for name, value in os.environ.items()
            if not name.lower().endswith("_proxy") and not name.startswith(("HF_", "HUGGINGFACE_"))
        }
        environment |= {"HF_HOME": str(tmp_path), "HF_ENDPOINT": f"http://127.0.0.1:{port}", **variables}
        command = [sys.executable, "-c", PROGRAM.format(timeout=timeout)]
        return subprocess.run(command, env=environment, capture_output=True, encoding="utf-8", timeout=60)

    return run_program


def test_download_accepts_huge_timeouts_and_cached_file_sends_no_request(run_download):
    with start_server(HubHandler) as server:
        port = server.server_address[1]
        result = run_download(port, HF_HUB_ETAG_TIMEOUT="1500000000", HF_HUB_DOWNLOAD_TIMEOUT="1500000000")
        assert result.stdout == "weights\n", result.stderr
        server.paths.clear()
        assert run_download(port).stdout == "weights\n"
        assert server.paths == []


@pytest.mark.parametrize("scheme", ["socks5", "socks"])
def test_download_uses_socks_proxy(run_download, scheme):
    with start_server(SocksHubHandler) as proxy, socket.create_server(("127.0.0.1", 0)) as unresponsive:
        proxy_url = f"{scheme}://127.0.0.1:{proxy.server_address[1]}"
        result = run_download(unresponsive.getsockname()[1], ALL_PROXY=proxy_url)
    assert result.stdout == "weights\n", result.stderr


def test_unresponsive_endpoint_is_not_retried(run_download):
    with socket.create_server(("127.0.0.1", 0)) as unresponsive:
        result = run_download(unresponsive.getsockname()[1], timeout=0.2, HF_HUB_ETAG_TIMEOUT="1500000000")
    assert "did not respond within 0.2 s" in result.stderr
