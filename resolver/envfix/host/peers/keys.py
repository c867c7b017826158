"""The two sources of a secret that only this user's processes can have: a file, and munge."""

import contextlib
import os
import re
import secrets
import shutil
import stat
import subprocess
import tempfile
import threading
from collections.abc import Mapping
from pathlib import Path

from envfix.base.files import user_dir

KEY_VARIABLE = "ENVFIX_KEY_FILE"

_SHORTEST_KEY, _LONGEST_KEY = 16, 4096  # bytes
_MUNGE_SECONDS = 10
_MUNGES_AT_ONCE = 4
_DEEPEST_INCLUDE = 4
_NO_CIPHER = "0"


class Keys:
    """What this process can prove itself with. Each source is looked at when first needed."""

    def __init__(self, environ: Mapping[str, str] = os.environ) -> None:
        self._environ = environ
        named = environ.get(KEY_VARIABLE)
        self._is_named = bool(named)
        # Not in the cache, which a site may share and `cache clean` empties.
        self.path = Path(named or user_dir("XDG_DATA_HOME", ".local/share") / "job.key")
        self.problem: str | None = None  # why the file is of no use
        self._key: bytes | None = None
        self._munge: Munge | None = None
        self._has_sought_munge = False
        self._reading, self._seeking = threading.Lock(), threading.Lock()

    def from_file(self) -> bytes | None:
        with self._reading:
            # A failure is not remembered: NFS may be slow to show a file that another node made.
            if self._key is None:
                try:
                    self._key, self.problem = self._read_or_make(), None
                except OSError as error:
                    self.problem = f"{self.path}: {error.strerror or error}"
            return self._key

    def munge(self) -> "Munge | None":
        """Raises OSError if that cannot be told just now."""
        with self._seeking:
            if not self._has_sought_munge:
                self._munge = Munge.of_slurm(self._environ)
                self._has_sought_munge = True
            return self._munge

    def all_tasks_have_one(self) -> bool:
        """If so, a peer that says it has none is a stranger."""
        return self.munge() is not None or (self._is_named and self.from_file() is not None)

    def advice(self) -> str:
        """For a user whose tasks could not prove themselves."""
        how = f"give all tasks one private file, and name it in {KEY_VARIABLE}"
        return f"{how} ({self.problem})" if self.problem else how

    def _read_or_make(self) -> bytes:
        if not self._is_named and not self.path.is_absolute():
            raise OSError("there is no home folder")
        if not os.path.lexists(self.path):
            _make_key(self.path)
        # Kubernetes mounts a secret as a link. In the usual place, a link may be another user's.
        flags = os.O_RDONLY | os.O_NONBLOCK | (0 if self._is_named else os.O_NOFOLLOW)
        descriptor = os.open(self.path, flags)
        try:
            status = os.fstat(descriptor)
            if not stat.S_ISREG(status.st_mode):
                raise OSError("it is not a file")
            if status.st_uid != os.geteuid():
                raise OSError("another user owns it")
            if status.st_mode & (stat.S_IRWXG | stat.S_IRWXO):
                raise OSError("other users have access to it")
            key = os.read(descriptor, _LONGEST_KEY)
        finally:
            os.close(descriptor)
        if len(key) < _SHORTEST_KEY:
            raise OSError(f"it is shorter than {_SHORTEST_KEY} bytes")
        return key


def _make_key(path: Path) -> None:
    """Of many tasks that try at once, one wins: a link is atomic on NFS, and replaces nothing."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile("w", dir=path.parent, prefix=f".{path.name}.") as draft:
        draft.write(secrets.token_hex(32) + "\n")
        draft.flush()
        os.fsync(draft.fileno())
        with contextlib.suppress(FileExistsError):
            os.link(draft.name, path)


class Munge:
    """Passes bytes to another process of this user, on any node, and to nobody else.

    Its methods raise OSError if a program hangs or is killed.
    """

    def __init__(self, encoder: str, decoder: str, socket: str | None) -> None:
        options = [f"--socket={socket}"] if socket else []
        self._encoder = [encoder, *options, "--cipher=aes128"]
        self._decoder = [decoder, *options, "--numeric"]
        self._turns = threading.Semaphore(_MUNGES_AT_ONCE)
        self._uid: str | None = None

    @classmethod
    def of_slurm(cls, environ: Mapping[str, str]) -> "Munge | None":
        """The munge that this job's Slurm uses, if it works here.

        Any other munged may have another key on each node. Slurm gives every task SLURM_CONF, and
        reading that spares the controller a request from each.
        """
        if "SLURM_JOB_ID" not in environ or "SLURM_CONF" not in environ:
            return None
        settings = slurm_settings(Path(environ["SLURM_CONF"]))
        # The system's own come first, because they know where its munged listens.
        path = os.pathsep.join([os.defpath, environ.get("PATH", os.defpath)])
        encoder, decoder = shutil.which("munge", path=path), shutil.which("unmunge", path=path)
        uses_munge = settings and settings.get("authtype", "munge").endswith("munge")
        if not (uses_munge and encoder and decoder):
            return None
        munge = cls(encoder, decoder, munge_socket(settings.get("authinfo", "")))
        # In a user namespace, munged knows this process by another uid than its own.
        trial = munge._run([*munge._encoder, "--no-input"], "")
        munge._uid = munge._open(trial)[0].get("UID") if trial else None
        return munge if munge._uid else None

    def encode(self, payload: bytes) -> str:
        return self._run([*self._encoder, f"--restrict-uid={self._uid}"], payload.hex()).strip()

    def decode(self, credential: str) -> bytes | None:
        """None unless this user encrypted it for this user alone. munged decodes each only once."""
        facts, payload = self._open(credential)
        is_ours = facts.get("UID") == facts.get("UID_RESTRICTION") == self._uid
        if is_ours and facts.get("CIPHER", _NO_CIPHER) != _NO_CIPHER:
            with contextlib.suppress(ValueError):
                return bytes.fromhex(payload)
        return None

    def _open(self, credential: str) -> tuple[dict[str, str], str]:
        header, _, payload = self._run(self._decoder, credential).partition("\n\n")
        facts = dict(re.findall(r"^(\w+): +(\S+)", header, re.MULTILINE))
        return (facts, payload) if facts.get("STATUS") == "0" else ({}, "")

    def _run(self, command: list[str], text: str) -> str:
        with self._turns:
            try:
                done = subprocess.run(
                    command, input=text.encode(), capture_output=True, timeout=_MUNGE_SECONDS
                )
            except subprocess.TimeoutExpired:
                raise OSError("munge does not answer") from None
        if done.returncode < 0:  # Slurm sends a job's signals to all of its processes
            raise OSError("munge was killed")
        return done.stdout.decode(errors="replace")


def slurm_settings(file: Path, depth: int = 0) -> dict[str, str]:
    """The settings of a slurm.conf, by their names in lower case. Empty if it cannot be read."""
    try:
        text = file.read_text(errors="replace")
    except OSError:
        return {}
    settings: dict[str, str] = {}
    for line in re.sub(r"#.*", "", text).splitlines():
        included = re.match(r"\s*include\s+(\S+)", line, re.IGNORECASE)
        if included and depth < _DEEPEST_INCLUDE:
            settings |= slurm_settings(file.parent / included[1], depth + 1)
        for name, value in re.findall(r"\b(\w+)\s*=\s*(\S+)", line):
            settings[name.lower()] = value.strip('"')
    return settings


def munge_socket(auth_info: str) -> str | None:
    """Slurm's AuthInfo is a list of options, or in its older form just the socket."""
    if "=" not in auth_info:
        return auth_info or None
    found = re.search(r"(?:^|,)socket=([^,]+)", auth_info)
    return found[1] if found else None
