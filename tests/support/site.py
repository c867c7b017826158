"""A folder with a local channel, a cache and a prefix, in which to run `envfix install`."""

import subprocess

from support.channel import PLACEHOLDER, Channel
from support.cli import ENVFIX, envfix, environment

SITE = "lib/python3.11/site-packages"
# As after a power cut: envfix dies together with the process that would take its change back.
CRASH = (
    "for p in $(cat /proc/$PPID/task/*/children); do [ $p = $$ ] || kill -9 $p; done; kill -9 $PPID"
)


class Site:
    def __init__(self, root, no_driver):
        self.root, self.prefix = root, root / "my env"
        self.channel = Channel(root / "served")
        self.env = no_driver | {"ENVFIX_CACHE_DIR": root / "cache"}

    def lock(self, *lines, header="", name="env.lock"):
        (self.root / name).write_text("\n".join([header, "@EXPLICIT", *lines]))
        return self.root / name

    def install(self, lock, *more, **options):
        return envfix("install", lock, "-p", self.prefix, *more, env=self.env, **options)

    def undo(self, *more):
        lock = self.root / "none.lock"
        return envfix("undo", "-p", self.prefix, "-o", lock, *more, env=self.env)

    def start(self, lock):
        command = [ENVFIX, "install", lock, "-p", self.prefix]
        return subprocess.Popen(
            command, env=environment(self.env), stderr=subprocess.PIPE, start_new_session=True
        )

    def tool(self, version, **files):
        script = f'#!/bin/sh\necho {version} "{PLACEHOLDER}"\n'
        return self.channel.add("tool", version, files={"bin/tool": script, **files})

    def over_http(self, line, server):
        return line.replace((self.root / "served").as_uri(), server.url)

    def says(self):
        return subprocess.check_output([self.prefix / "bin/tool"], text=True).strip()

    def tidy(self):
        state = {path.name for path in self.prefix.glob("conda-meta/envfix/*")}
        return not list(self.root.glob(".*")) and state <= {"state.json", "proof.json", "undo"}

    def saved(self):
        """The text of each file that was moved out of the way, under its old path."""
        folders = self.prefix.glob("envfix-saved/*")
        return {name: text for folder in folders for name, text in files_in(folder).items()}

    def pip_install(self, name, library=SITE):
        info = self.prefix / library / f"{name}-1.dist-info"
        info.mkdir(parents=True)
        (info / "INSTALLER").write_text("pip")
        (info.parent / f"{name}.py").write_text("pip's")
        (info / "RECORD").write_text(
            f"{name}.py,,\n{info.name}/INSTALLER,,\n{info.name}/RECORD,,\n"
        )


def files_in(folder):
    """Without what is kept for `undo`."""
    paths = (
        path for path in folder.rglob("*") if path.is_file() and "envfix/undo/" not in str(path)
    )
    return {str(path.relative_to(folder)): path.read_text() for path in paths}


def as_user(number, umask):
    """A prefix for a command, which runs it as one of a group.

    They may read anything that root may, since Python can be in root's home, but not write it.
    """
    identity = [f"--reuid={number}", "--regid=5000", "--clear-groups"]
    reading = ["--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"]
    return ["setpriv", *identity, *reading, "sh", "-c", f'umask {umask:o}; exec "$@"', "sh"]
