import base64
import contextlib
import hashlib
import http.server
import json
import os
import ssl
import threading
from functools import partial

import msgpack
import pytest
import zstandard

from support.channel import Channel


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """A user with no settings and an empty cache."""
    starts = ("CONDA", "MAMBA", "PIP_", "UV_", "XDG_", "VIRTUAL_ENV", "BINSTAR", "SSL_CERT")
    for name in list(os.environ):
        if name.startswith(starts) or name.upper().endswith(("_PROXY", "_CA_BUNDLE")):
            monkeypatch.delenv(name)
    (tmp_path / "home").mkdir()
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("CONDA_EXE", str(tmp_path / "base/bin/conda"))
    monkeypatch.setenv("ENVFIX_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("ENVFIX_TORCH_INDEX", (tmp_path / "home").as_uri())
    return tmp_path / "home"


@pytest.fixture
def write(tmp_path):
    def write_file(name, text):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return path

    return write_file


@pytest.fixture
def cached(tmp_path):
    """All that the cache holds, names included."""

    def read():
        files = [path for path in (tmp_path / "cache").rglob("*") if path.is_file()]
        assert files
        return b"".join(bytes(path) + path.read_bytes() for path in files).decode("latin-1")

    return read


@pytest.fixture(scope="session")
def channels(tmp_path_factory):
    """A folder with two channels, each with a flat and a sharded index."""
    root = tmp_path_factory.mktemp("channels")
    forge, lab = Channel(root), Channel(root, "lab")
    forge.add("python", "3.11.9")
    forge.add("pytorch", "2.5.1", "cpu_py311_h0_303", ["python 3.11.*"])
    forge.add("xarray", "1.0", depends=["pandas"])
    forge.add("pandas", "2.0")
    lab.add("tool", "1.0")
    for index in root.glob("*/*/repodata.json"):
        _shard(index)
    return root


def _shard(index):
    by_name, shards = {}, {}
    for file, record in json.loads(index.read_text())["packages"].items():
        by_name.setdefault(record["name"], {})[file] = record
    (index.parent / "shards").mkdir()
    for name, records in by_name.items():
        data = zstandard.compress(msgpack.packb({"packages": records, "packages.conda": {}}))
        shards[name] = hashlib.sha256(data).digest()
        (index.parent / f"shards/{shards[name].hex()}.msgpack.zst").write_bytes(data)
    info = {"subdir": index.parent.name, "base_url": "", "shards_base_url": "./shards/"}
    data = zstandard.compress(msgpack.packb({"info": info, "shards": shards}))
    index.with_name("repodata_shards.msgpack.zst").write_bytes(data)


class _Handler(http.server.SimpleHTTPRequestHandler):
    def send_head(self):
        server = self.server
        encoded = self.headers.get("Authorization", "").removeprefix("Basic ")
        login = base64.b64decode(encoded).decode()
        server.paths.append(self.path)
        server.logins.add(login)
        answer = server.answer(self.path)
        if server.login not in ("", login) or server.secret not in self.path:
            answer = 401, {}
        if not answer and self.headers["If-None-Match"]:
            answer = 304, {}
        if not answer:
            self.path = self.path.replace(server.secret, "")
            return super().send_head()
        self.send_response(answer[0])
        for name, value in answer[1].items():
            self.send_header(name, value)
        self.end_headers()
        return None

    def end_headers(self):
        self.send_header("ETag", '"unchanging"')
        super().end_headers()

    def log_message(self, *arguments):
        pass


@pytest.fixture
def serve(channels):
    """Starts a server that asks for `login`, and for `secret` in each path or query.

    Its `answer` may give a status and headers for a path.
    """
    with contextlib.ExitStack() as stack:

        def start(login="", secret="", root=channels, certificate=None):
            handler = partial(_Handler, directory=root)
            server = stack.enter_context(http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler))
            server.login, server.secret, server.answer = login, secret, lambda path: None
            server.paths, server.logins = [], set()
            server.url = f"http://127.0.0.1:{server.server_port}"
            if certificate:
                context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
                context.load_cert_chain(certificate)
                server.socket = context.wrap_socket(server.socket, server_side=True)
                server.url = server.url.replace("http", "https")
            server.private = server.url.replace("//", f"//{login}@")
            threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
            stack.callback(server.shutdown)
            return server

        yield start
