import hashlib
import logging
import ssl
import threading
import traceback
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import trustme

from converter.common.errors import InputError, ToolError
from converter.storage.download import fetch_model

MODEL = bytes(range(256)) * 1000
DIGEST = hashlib.sha256(MODEL).hexdigest()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self)
        self.send_response(self.server.status)
        self.send_header("Content-Length", str(len(MODEL)))
        self.end_headers()
        self.wfile.write(MODEL[: self.server.cut_at])

    def log_message(self, *_):
        pass


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("YOLO2RKNN_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def server(tmp_path, monkeypatch, cache):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(tmp_path / "ca.pem"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        server.requests, server.status, server.cut_at = [], 200, None
        server.root = f"https://me:SECRET@127.0.0.1:{server.server_port}/SECRET"
        server.url = f"{server.root}/tiny.h5?token=SECRET"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def refusal(caplog, capfd, cache):
    """Expect an error, which leaves no file behind and gives no secret away."""

    def assert_error(kind, words, url, digest=DIGEST):
        with caplog.at_level(logging.DEBUG), pytest.raises(kind, match=words) as caught:
            fetch_model(url, digest)
        told = "".join([*traceback.format_exception(caught.value), caplog.text, *capfd.readouterr()])
        assert "SECRET" not in told
        assert not [path for path in cache.rglob("*") if path.is_file()]

    return assert_error


def test_download_keeps_the_name_and_sends_the_credentials_but_never_shows_them(server, cache, caplog, capfd):
    with caplog.at_level(logging.DEBUG):
        path = fetch_model(server.url, DIGEST)
    assert (path.name, path.read_bytes()) == ("tiny.h5", MODEL)
    assert path.is_relative_to(cache)
    assert server.requests[0].path == "/SECRET/tiny.h5?token=SECRET"
    assert server.requests[0].headers["Authorization"].startswith("Basic ")
    assert "tiny.h5" in caplog.text
    assert "SECRET" not in caplog.text + str(path)
    assert capfd.readouterr() == ("", "")


def test_cache_hit_makes_no_request_even_with_a_new_token(server):
    first = fetch_model(server.url, DIGEST)
    assert fetch_model(f"{server.root}/tiny.h5?token=other", DIGEST) == first
    assert len(server.requests) == 1


def test_corrupt_cache_entry_is_downloaded_again(server):
    fetch_model(server.url, DIGEST).write_bytes(b"damaged")
    assert fetch_model(server.url, DIGEST).read_bytes() == MODEL


def test_default_cache_is_the_users(server, tmp_path, monkeypatch):
    monkeypatch.delenv("YOLO2RKNN_CACHE")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "mine"))
    assert fetch_model(server.url, DIGEST).is_relative_to(tmp_path / "mine" / "yolo2rknn")


def test_wrong_digest(server, refusal):
    refusal(InputError, f"has the SHA-256 {DIGEST}", server.url, "0" * 64)


def test_cut_connection_and_a_second_try(server, refusal):
    server.cut_at = 1000
    refusal(ToolError, "before the end of the file", server.url)
    server.cut_at = None
    assert fetch_model(server.url, DIGEST).read_bytes() == MODEL


@pytest.mark.parametrize(("status", "kind"), [(403, InputError), (404, InputError), (503, ToolError)])
def test_error_status(server, refusal, status, kind):
    server.status, server.cut_at = status, 0
    refusal(kind, f"status {status}", server.url)


def test_untrusted_certificate(server, refusal, tmp_path):
    trustme.CA().cert_pem.write_to_path(tmp_path / "ca.pem")
    refusal(ToolError, "REQUESTS_CA_BUNDLE", server.url)


def test_server_that_never_answers(server, refusal, monkeypatch):
    monkeypatch.setattr("converter.storage.download.TIMEOUT_SECONDS", 0.1)
    server.shutdown()
    refusal(ToolError, "cannot be reached", server.url)


@pytest.mark.parametrize(("name", "companion"), [("tiny.weights", ".cfg"), ("tiny.xml", ".bin")])
def test_model_of_two_files_is_rejected_before_any_request(server, refusal, name, companion):
    refusal(InputError, f"needs its {companion}", f"{server.root}/{name}?token=SECRET")
    assert not server.requests


def test_password_that_breaks_the_address(server, refusal):
    refusal(InputError, "percent-encode", server.url.replace("me:SECRET", "me:SECRET/"))


@pytest.mark.parametrize(
    ("written", "name"),
    [("my%20model.h5", "my_model.h5"), ("..%2F..%2Fm.onnx", "m.onnx"), ("%2E%2E", "model")],
)
def test_names_stay_inside_the_cache(server, cache, written, name):
    assert fetch_model(f"{server.root}/{written}", DIGEST) == cache / "models" / DIGEST / name


def test_cache_that_cannot_be_written(server, cache):
    cache.write_text("a file")
    with pytest.raises(ToolError, match="YOLO2RKNN_CACHE"):
        fetch_model(server.url, DIGEST)


def test_darknet_weights_with_a_local_cfg(server, tmp_path):
    assert fetch_model(f"{server.root}/tiny.weights", DIGEST, tmp_path / "tiny.cfg").suffix == ".weights"
