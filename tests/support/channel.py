"""Small conda channels, on disk and served on loopback."""

import contextlib
import hashlib
import http.server
import io
import json
import re
import tarfile
import threading
import zipfile
from base64 import b64encode
from datetime import datetime
from functools import partial
from pathlib import Path
from urllib.parse import quote

PLACEHOLDER = "/opt/placeholder" + "_placeholder" * 8


class Channel:
    def __init__(self, root, name="conda-forge"):
        self.folder = root / name
        self.env = {"CONDA_CHANNEL_ALIAS": root.as_uri()}
        self._records = {}
        for subdir in ("linux-64", "noarch"):
            (self.folder / subdir).mkdir(parents=True)
            (self.folder / subdir / "repodata.json").write_text('{"packages": {}}')

    def add(self, name, version, build="0", depends=(), files=None, built=None):
        """Returns the package's line in an explicit lock. Installing replaces PLACEHOLDER."""
        files = {
            path: text.encode() for path, text in (files or {f"share/{name}": version}).items()
        }
        number = int(re.search("[0-9]+$", build)[0])
        index = {
            "name": name,
            "version": version,
            "build": build,
            "build_number": number,
            "depends": list(depends),
        }
        index["subdir"] = "linux-64"
        if built:
            index["timestamp"] = int(
                datetime.fromisoformat(f"{built}T12:00+00:00").timestamp() * 1000
            )
        paths = [
            {
                "_path": path,
                "path_type": "hardlink",
                "size_in_bytes": len(data),
                "sha256": _hash("sha256", data),
            }
            | (
                {"prefix_placeholder": PLACEHOLDER, "file_mode": "text"}
                if PLACEHOLDER.encode() in data
                else {}
            )
            for path, data in files.items()
        ]
        files["info/index.json"] = json.dumps(index).encode()
        files["info/paths.json"] = json.dumps({"paths_version": 1, "paths": paths}).encode()
        archive = self.folder / "linux-64" / f"{name}-{version}-{build}.tar.bz2"
        with tarfile.open(archive, "w:bz2") as tar:
            for path, data in files.items():
                member = tarfile.TarInfo(path)
                member.size, member.mode = len(data), 0o755
                tar.addfile(member, io.BytesIO(data))
        data = archive.read_bytes()
        self._records[archive.name] = (
            index | {"size": len(data)} | {kind: _hash(kind, data) for kind in ("sha256", "md5")}
        )
        (archive.parent / "repodata.json").write_text(json.dumps({"packages": self._records}))
        return f"{archive.as_uri()}#{_hash('sha256', data)}"


def _hash(kind, data):
    return hashlib.new(kind, data).hexdigest()


def torch_channel(root):
    """A likeness of conda-forge, with CUDA 13 and other new builds that a mirror may lack."""
    channel = Channel(root)
    for python in ("3.6.5", "3.6.15", "3.11.9", "3.13.16"):
        channel.add("python", python)
    for cuda in ("11.2", "11.8", "12.0", "12.6", "12.9", "13.0"):
        channel.add("cuda-version", cuda)
    for name, versions in {
        "cudnn": {
            "8.4.1.50": 11,
            "8.9.7.29": 11,
            "9.10.2.21": 12,
            "9.12.0.46": 12,
            "9.20.0.48": 13,
        },
        "nccl": {"2.14.3.1": 11, "2.22.3.1": 12, "2.29.2.1": 12, "2.29.3.1": 13},
    }.items():
        for version, major in versions.items():
            channel.add(name, version, depends=[f"cuda-version {major}.*"])
    for name, version in (
        ("numpy", "1.26.4"),
        ("numpy", "2.2.0"),
        ("jinja2", "3.1.2"),
        ("jinja2", "3.1.6"),
    ):
        channel.add(name, version, depends=["python"])
    for version, cuda, python, vision in [
        ("1.6.0", None, "3.6", None),
        ("1.11.0", "11.2", "3.11", None),
        ("2.1.2", None, "3.11", "0.16.2"),
        ("2.5.1", "11.8", "3.11", "0.20.1"),
        ("2.5.1", "12.0", "3.11", "0.20.1"),
        ("2.5.1", "12.6", "3.11", "0.20.1"),
        ("2.10.0", "12.9", "3.13", "0.25.0"),
        ("2.11.0", "12.9", "3.13", None),
        ("2.11.0", "13.0", "3.13", "0.26.0"),
        ("2.14.1", None, "3.13", "0.29.1"),
    ]:
        variant = f"cuda{cuda.replace('.', '')}" if cuda else "cpu"
        libraries = (
            [f"cuda-version >={cuda},<{int(cuda[:2]) + 1}", "cudnn", "nccl", "__cuda"]
            if cuda
            else []
        )
        libraries += ["cudnn >=8.9"] if cuda and version[0] == "2" else []
        libraries += ["__glibc >=2.28"] if version in ("2.10.0", "2.11.0") else []
        build = f"{variant}_py{python.replace('.', '')}_h0_303"
        channel.add(
            "pytorch", version, build, [f"python {python}.*", "numpy", "jinja2", *libraries]
        )
        if vision:
            channel.add(
                "torchvision", vision, build, ["pytorch", "python"]
            )  # as loose as conda-forge's old ones
    return channel


class WheelIndex:
    """A folder with the layout of a package index."""

    def __init__(self, folder):
        self.folder = folder
        folder.mkdir(parents=True)
        self._uploaded = {}

    def add(self, name, version, requires=(), tag="py3-none-any", uploaded=None, code=""):
        stem = f"{name.replace('-', '_')}-{version}"
        self._uploaded[f"{stem}-{tag}.whl"] = uploaded
        metadata = [
            f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}",
            *(f"Requires-Dist: {one}" for one in requires),
        ]
        with zipfile.ZipFile(self._place(name) / f"{stem}-{tag}.whl", "w") as wheel:
            wheel.writestr(f"{name.replace('-', '_')}.py", f"VERSION = {version!r}\n{code}")
            wheel.writestr(f"{stem}.dist-info/METADATA", "\n".join(metadata) + "\n")
            wheel.writestr(
                f"{stem}.dist-info/WHEEL",
                f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n",
            )
            wheel.writestr(f"{stem}.dist-info/RECORD", "")
        self._list(name)

    def add_source(self, name, version, source, static=False, uploaded=None):
        """With `static`, its requirements can be read without building it."""
        self._uploaded[f"{name}-{version}.tar.gz"] = uploaded
        (source / "PKG-INFO").write_text(
            f"Metadata-Version: {2.2 if static else 1.0}\nName: {name}\nVersion: {version}\n"
        )
        with tarfile.open(self._place(name) / f"{name}-{version}.tar.gz", "w:gz") as tar:
            tar.add(source, f"{name}-{version}")
        self._list(name)

    def _place(self, name):
        (self.folder / name).mkdir(exist_ok=True)
        return self.folder / name

    def _list(self, name):
        files = [path for path in sorted(self._place(name).iterdir()) if path.suffix != ".html"]
        links = []
        for file in files:
            attributes = f'href="{quote(file.name)}#sha256={_hash("sha256", file.read_bytes())}"'
            if day := self._uploaded.get(file.name):
                attributes += f' data-upload-time="{day}T12:00:00Z"'
            links.append(f"<a {attributes}>{file.name}</a>")
        (self._place(name) / "index.html").write_text("\n".join(links))


def source_tree(folder, name, first_line="", requires=()):
    """A project that builds with nothing but the standard library, whatever it `requires`."""
    folder.mkdir(parents=True)
    (folder / "pyproject.toml").write_text(
        f"[build-system]\nrequires = {json.dumps(list(requires))}\n"
        'build-backend = "backend"\nbackend-path = ["."]\n'
    )
    (folder / "backend.py").write_text(f"""{first_line}
import zipfile

def build_wheel(wheel_directory, config_settings=None, metadata_directory=None):
    with zipfile.ZipFile(wheel_directory + "/{name}-1.0-py3-none-any.whl", "w") as wheel:
        wheel.writestr("{name}.py", "VERSION = '1.0'")
        info = "{name}-1.0.dist-info/"
        wheel.writestr(info + "METADATA", "Metadata-Version: 2.1\\nName: {name}\\nVersion: 1.0\\n")
        wheel.writestr(info + "WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\n")
        wheel.writestr(info + "RECORD", "")
    return "{name}-1.0-py3-none-any.whl"

build_editable = build_wheel
""")
    return folder


class _Handler(http.server.SimpleHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        fault = next(
            (fault for part, fault in self.server.faults.items() if part in self.path), None
        )
        if (
            self.server.password
            and self.headers["Authorization"] != f"Basic {b64encode(self.server.password).decode()}"
        ):
            self.send_error(401)
        elif isinstance(fault, int):
            self.send_error(fault)
        elif fault == "late":
            self.server.closing.wait(60)
            super().do_GET()
        elif fault:
            self.send_response(200)
            self.send_header("Content-Length", "100000")
            self.end_headers()
            self.wfile.write(b"BZh")
            self.wfile.flush()
            if fault == "stall":
                self.server.closing.wait(60)
        elif self._etag() and self.headers["If-None-Match"] == self._etag():
            self.server.unchanged += 1
            self.send_response(304)
            self.end_headers()
        else:
            super().do_GET()

    def _etag(self):
        path = Path(self.translate_path(self.path))
        return f'"{_hash("md5", path.read_bytes())}"' if path.is_file() else ""

    def end_headers(self):
        if self._etag():
            self.send_header("ETag", self._etag())
        super().end_headers()

    def log_message(self, *arguments):
        pass


@contextlib.contextmanager
def serving(root):
    """`faults` maps a part of a path to an HTTP status, "cut", "stall" or "late".

    A late file is served once `closing` is set.
    """
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), partial(_Handler, directory=root))
    server.requests, server.faults, server.closing = [], {}, threading.Event()
    server.unchanged, server.password = 0, None
    server.url = f"http://127.0.0.1:{server.server_port}"
    threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    try:
        yield server
    finally:
        server.closing.set()
        server.shutdown()
        server.server_close()
