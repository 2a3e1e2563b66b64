"""The Hub's real client, against a server of the test's own."""

import hashlib
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from downslope.backbones import hub

SCRIPT = """
import sys
from downslope.backbones import hub
hub._PATIENCE = float(sys.argv[2])
hub.PUBLISHED[hub.QUICK] = hub.PUBLISHED[hub.QUICK]._replace(sha256=sys.argv[1])
try:
    print(hub.fetched(hub.QUICK).architecture)
except hub.UnavailableError as error:
    print("unavailable:", error)
"""


class Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.server.requests.append(self.path)
        self.server.may_answer.wait()
        self.send_response(self.server.status)
        self.send_header("X-Repo-Commit", hub.PUBLISHED[hub.QUICK].commit)
        self.send_header("ETag", '"weights"')
        self.send_header("Content-Length", str(len(self.server.content)))
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        self.wfile.write(self.server.content)

    def log_message(self, *_):
        pass


@pytest.fixture
def server(folders, tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as own:
        own.content = (folders["mobilenet"] / "model.safetensors").read_bytes()
        own.status, own.requests, own.may_answer = 200, [], threading.Event()
        own.may_answer.set()
        digest = hashlib.sha256(own.content).hexdigest()
        environment = os.environ | {
            "HF_ENDPOINT": f"http://127.0.0.1:{own.server_port}",
            "HF_HOME": str(tmp_path),
            "HF_HUB_CACHE": str(tmp_path / "hub"),
            "HF_HUB_OFFLINE": "0",
            "HF_TOKEN": "",
            "no_proxy": "127.0.0.1",
        }

        def fetch(patience=60):
            command = [sys.executable, "-c", SCRIPT, digest, str(patience)]
            return subprocess.run(
                command, env=environment, capture_output=True, text=True, check=True
            )

        own.fetch = fetch
        threading.Thread(target=own.serve_forever, daemon=True).start()
        yield own
        own.may_answer.set()
        own.shutdown()


def test_weights_are_fetched_once(server):
    first = server.fetch()
    assert first.stdout == "mobilenetv4\n"
    assert f"Fetching {hub.QUICK} (15 MB, Apache 2.0)" in first.stderr
    server.requests.clear()
    second = server.fetch()
    assert (second.stdout, second.stderr, server.requests) == (first.stdout, "", [])


def test_other_bytes_are_refused(server):
    server.content = server.content[:-1] + b"?"
    assert "does not match its checksum" in server.fetch().stdout


@pytest.mark.parametrize("status", [404, 503])
def test_a_refusal_is_not_tried_again(server, status):
    server.status = status
    assert server.fetch().stdout.startswith("unavailable:")
    assert sum(path.endswith("model.safetensors") for path in server.requests) == 1


def test_a_silent_server_is_given_up(server):
    server.may_answer.clear()
    assert server.fetch(patience=0.3).stdout.startswith("unavailable:")
