"""Who gets a connection to task 0, with what proof, and what a stranger can cost either end."""

import contextlib
import itertools
import json
import os
import select
import shutil
import socket
import subprocess
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from envfix.base.text import one_line
from envfix.host.launcher import Launch
from envfix.host.peers import handshake, wire
from envfix.host.peers.connection import Connection, Signer, framed, parse, read_frame
from envfix.host.peers.gather import gather
from envfix.host.peers.handshake import Handshake
from envfix.host.peers.keys import Keys, munge_socket, slurm_settings
from support import cluster
from support.ordinary_user import NOBODY
from support.waiting import wait_for

HEAD, LONG = "10.77.0.1", 60
AS_NOBODY = {"user": NOBODY, "group": NOBODY, "extra_groups": []}
launches = itertools.count()


@pytest.fixture(scope="module")
def network(needs):
    needs(os.geteuid() == 0 and shutil.which("ip"), "root and iproute2")
    with contextlib.closing(cluster.Network(3)) as network:
        yield network


@pytest.fixture(scope="module")
def slurm(network, needs):
    """The variables of a task whose Slurm uses a munged of our own."""
    needs(shutil.which("munged"), "munge")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        folder.chmod(0o755)
        subprocess.run([*network.on(1), *cluster.munged(folder)], check=True)
        (folder / "slurm.conf").write_text(f"AuthInfo=socket={folder}/munge.socket\n")
        yield {"SLURM_JOB_ID": "1", "SLURM_CONF": f"{folder}/slurm.conf"}


class Job(contextlib.ExitStack):
    """Task 0 is on node 1. Tasks with the same `home` share a key file."""

    def __init__(self, network, folder):
        super().__init__()
        self.network, self._folder = network, folder
        self.launch = Launch(0, 2000, "n1", 0, ("n1", "n2"), HEAD, f"job {next(launches)}")
        self.ports = wire.ports(self.launch)

    def keys(self, home, variables=None):
        keys = Keys(variables or {})
        keys.path = self._folder / home / "job.key"
        return keys

    def on(self, node, *call, **options):
        return self.enter_context(contextlib.closing(self.network.call(node, *call, **options)))

    def listen(self, home="ours", variables=None):
        return self.on(1, wire.Listener, self.launch, self.keys(home, variables))

    def search(self, home="ours", variables=None, node=2, task=1, seconds=LONG):
        launch = replace(self.launch, task=task, node=f"n{node}")
        return self.on(
            node, wire.CoordinatorSearch, launch, seconds, {"on": node}, self.keys(home, variables)
        )

    def peer(self, side):
        peer = side.next_peer(LONG)
        self.callback(peer.line.close)
        return peer

    def connect(self, node=3, port=0):
        return self.on(node, socket.create_connection, (HEAD, self.ports[port]), LONG)

    def server(self):
        server = self.on(1, socket.create_server, ("", self.ports[0]))
        server.settimeout(LONG)
        return server

    def intrude(self, node=3, task=1):
        """Speaks the protocol with no secret, and does not mind who answers."""
        line = Handshake(self.connect(node), self.launch, self.keys("theirs"), self.ports[0])
        line.as_joiner(time.monotonic() + LONG)
        line.say({"task": task, "node": "a\nb"})
        line.hear()
        return line


@pytest.fixture
def job(network, tmp_path):
    with Job(network, tmp_path) as job:
        yield job


def in_background(work, *arguments):
    def quietly():
        with contextlib.suppress(OSError, ValueError):
            work(*arguments)

    threading.Thread(target=quietly, daemon=True).start()


def next_frame(link):
    return read_frame(link, 1 << 20, time.monotonic() + LONG)


def is_hung_up(link):
    link.settimeout(LONG)
    with contextlib.suppress(ConnectionError):
        while link.recv(1 << 16):
            pass
    return True


class TestKeyFile:
    def test_many_tasks_make_one_private_file(self, tmp_path):
        variables = {"ENVFIX_KEY_FILE": str(tmp_path / "new/key")}
        with ThreadPoolExecutor(16) as pool:
            keys = set(pool.map(lambda _: Keys(variables).from_file(), range(32)))
        (file,) = (tmp_path / "new").iterdir()
        assert (keys, file.stat().st_mode & 0o777) == ({file.read_bytes()}, 0o600)

    def test_it_is_not_in_the_cache(self, tmp_path, monkeypatch):
        monkeypatch.delenv("XDG_DATA_HOME")
        monkeypatch.setenv("HOME", str(tmp_path))
        assert Keys({}).path == tmp_path / ".local/share/envfix/job.key"

    @pytest.mark.parametrize(
        ("spoil", "problem"),
        [
            (lambda file: file.chmod(0o640), "other users have access"),
            (lambda file: file.chmod(0o602), "other users have access"),
            (lambda file: file.write_text("secret"), "shorter than"),
            (lambda file: (file.unlink(), os.mkfifo(file, 0o600)), "not a file"),
            (lambda file: os.chown(file, NOBODY, NOBODY), "another user owns"),
        ],
    )
    def test_an_unsafe_one_is_refused(self, tmp_path, needs, spoil, problem):
        needs(os.geteuid() == 0 or "owns" not in problem, "root")
        variables = {"ENVFIX_KEY_FILE": str(tmp_path / "key")}
        assert Keys(variables).from_file()
        spoil(tmp_path / "key")
        keys = Keys(variables)
        assert (keys.from_file(), keys.all_tasks_have_one()) == (None, False)
        assert problem in keys.advice()


class TestMunge:
    @pytest.mark.parametrize(
        ("auth_info", "expected"),
        [("", None), ("/s", "/s"), ("ttl=5", None), ("ttl=5,socket=/s,cred_expire=5", "/s")],
    )
    def test_its_socket(self, auth_info, expected):
        assert munge_socket(auth_info) == expected

    def test_it_is_used_only_where_slurm_uses_it(self, slurm, tmp_path):
        conf = tmp_path / "slurm.conf"
        variables = slurm | {"SLURM_CONF": str(conf)}
        conf.write_text(f"include {slurm['SLURM_CONF']}\n#AuthType=auth/slurm\n")
        assert Keys(variables).munge()
        conf.write_text(f"Include {slurm['SLURM_CONF']}\nauthtype = auth/slurm\n")
        assert not Keys(variables).munge()
        conf.write_text(f"AuthInfo=socket={tmp_path}/absent\n")
        assert not Keys(variables).munge()

    def test_only_a_private_credential_of_this_user_counts_and_only_once(self, slurm):
        munge = Keys(slurm).munge()
        option = "--" + slurm_settings(Path(slurm["SLURM_CONF"]))["authinfo"]

        def encoded(*options, **user):
            command = ["munge", option, *options]
            return subprocess.check_output(command, input="00", text=True, **user)

        ours = munge.encode(b"\0")
        stolen = subprocess.run(
            ["unmunge", option], input=ours, text=True, capture_output=True, **AS_NOBODY
        )
        assert (bool(stolen.returncode), stolen.stdout) == (True, "")
        assert [munge.decode(ours), munge.decode(ours)] == [b"\0", None]
        assert munge.decode(encoded("--restrict-uid=0")) == b"\0"
        for credential in (
            encoded("--restrict-uid=0", **AS_NOBODY),
            encoded("--restrict-uid=0", "--cipher=none"),
            encoded(),
            "MUNGE:nonsense:",
        ):
            assert munge.decode(credential) is None


@pytest.mark.parametrize("source", ["file", "munge", "none"])
def test_tasks_meet_with_what_they_have(job, slurm, source):
    variables = slurm if source == "munge" else None
    listener = job.listen("ours", variables)
    head = job.peer(job.search("ours" if source == "file" else "separate", variables))
    task = job.peer(listener)
    assert (head.node, task.node, task.task, task.line.receive(LONG)) == ("n1", "n2", 1, {"on": 2})
    assert {head.line.is_proven, task.line.is_proven} == {source != "none"}
    large = {"text": ["x" * 1000] * 300}
    head.line.send(large)
    assert task.line.receive(LONG) == large


@pytest.mark.parametrize("why", ["munge", "named file", "one node"])
def test_both_ends_refuse_a_peer_without_proof_where_tasks_have_it(job, slurm, why):
    variables = {"munge": slurm, "named file": {"ENVFIX_KEY_FILE": "named"}}.get(why)
    anybodys = job.launch
    if why == "one node":
        job.launch = replace(job.launch, node_names=("n1",))
    with contextlib.closing(job.listen("ours", variables)) as listener:
        with pytest.raises((OSError, ValueError)):
            job.intrude()
        assert listener.next_peer() is None
    search = job.search("ours", variables)
    squatter = job.on(1, wire.Listener, anybodys, job.keys("theirs"))
    wait_for(lambda: search.met_no_proof)
    assert (search.next_peer(), squatter.next_peer()) == (None, None)


@pytest.mark.parametrize("address", [HEAD, "127.0.0.1", "::1"])
@pytest.mark.parametrize("uid", [0, NOBODY])
def test_without_proof_a_peer_on_this_machine_must_be_this_users(job, address, uid):
    listener, link = job.listen(), job.on(1, socket.socket, 10 if ":" in address else 2)
    os.fchown(link.fileno(), uid, uid)
    link.connect((address, job.ports[0]))
    job.connect = lambda node: link
    if uid:
        with pytest.raises(ConnectionError):
            job.intrude()
    else:
        job.intrude()
        peer = job.peer(listener)
        assert (peer.node, peer.line.is_proven, peer.may_be_a_stranger) == ("a b", False, False)


def test_a_proven_task_takes_the_place_of_a_stranger_who_came_first(job):
    listener = job.listen()
    first = job.peer(job.search("theirs", node=3))
    with ThreadPoolExecutor(1) as pool:
        admitting = pool.submit(wire.admit, listener, 1, LONG)
        time.sleep(0.3)
        job.peer(job.search())
        ((peer, hello),) = admitting.result().values()
    assert (peer.line.is_proven, hello, first.line.receive(LONG)) == (True, {"on": 2}, None)


def test_a_joiner_prefers_the_proven_head_to_one_that_holds_the_first_port(job):
    squatter, search = job.listen("theirs"), job.search()
    job.peer(squatter)
    job.listen()
    head = search.best_peer()
    assert head.line.is_proven
    head.line.close()


def test_a_port_that_says_nothing_does_not_delay_the_next(job):
    job.server(), job.listen()
    assert job.search().next_peer(handshake.SECONDS - 1).line.is_proven


class TestRelay:
    @staticmethod
    def relay(first, second, change=lambda number, frame: [frame]):
        """`change` gives what is passed on for each frame from `first`."""

        def forward(source, target, change):
            with contextlib.suppress(OSError):
                for number in itertools.count():
                    target.sendall(b"".join(map(framed, change(number, next_frame(source)))))
            target.shutdown(socket.SHUT_RDWR)

        in_background(forward, first, second, change)
        in_background(forward, second, first, lambda number, frame: [frame])

    def joined_through(self, job, change, port=0):
        """As one who can intercept packets would arrange it."""
        ours = job.connect(2)
        with job.on(2, socket.create_server, ("127.0.0.1", 0)) as server:
            joiners = job.on(2, socket.create_connection, server.getsockname())
            relays = job.enter_context(server.accept()[0])
        self.relay(relays, ours, change)
        line = Handshake(joiners, job.launch, job.keys("ours"), job.ports[port])
        line.as_joiner(time.monotonic() + LONG)
        line.say({"task": 1})
        line.hear()
        return job.enter_context(contextlib.closing(line.connection()))

    @pytest.mark.parametrize(
        ("tamper", "heard"),
        [
            (lambda frame: [frame], 2),
            (lambda frame: [frame.replace(b"0}", b"1}")], 0),
            (lambda frame: [frame, frame], 1),
            (lambda frame: [], 0),
            (lambda frame: [Signer(b"", b"joiner").sign(b'{"code": 1}'), frame], 0),
        ],
        ids=["passes on", "alters", "repeats", "drops", "injects"],
    )
    def test_nothing_is_heard_after_tampering(self, job, tamper, heard):
        listener = job.listen()
        line = self.joined_through(job, lambda _, each: tamper(each) if b"0}" in each else [each])
        messages = [{"code": 0}, {"code": 2}]
        for message in messages:
            line.send(message)
        task = job.peer(listener)
        line.close()
        assert list(iter(task.line.receive, None)) == messages[:heard]

    def test_a_recording_is_of_no_use(self, job):
        listener, frames = job.listen(), []
        self.joined_through(job, lambda number, frame: frames.append(frame) or [frame])
        assert job.peer(listener).line.is_proven
        assert job.keys("ours").from_file().strip() not in b"".join(frames)
        again = job.connect()
        again.sendall(b"".join(map(framed, frames)))
        assert (is_hung_up(again), listener.next_peer()) == (True, None)

    def test_one_from_another_port_is_refused(self, job):
        job.listen()
        with pytest.raises(ValueError, match="not this launch's"):
            self.joined_through(job, lambda number, frame: [frame], port=1)

    def test_one_that_held_the_port_before_the_head_cannot_hang_up_on_it_later(self, job):
        with job.server() as server:
            search = job.search()
            held = job.enter_context(server.accept()[0])
        listener = job.listen()
        self.relay(held, job.connect())
        assert (job.peer(search).line.is_proven, job.peer(listener).line.peer) == (
            True,
            "10.77.0.2",
        )


class TestBounds:
    def test_a_long_first_message_is_not_read(self, job):
        job.listen()
        link = job.connect()
        started = time.monotonic()
        link.sendall((5000).to_bytes(4, "big"))
        assert is_hung_up(link)
        assert time.monotonic() - started < handshake.SECONDS

    def test_a_trickle_does_not_put_off_the_deadline(self, job, monkeypatch):
        monkeypatch.setattr(handshake, "SECONDS", 0.3)
        job.listen()
        link = job.connect()
        with pytest.raises(ConnectionError):
            for byte in framed(bytes(1000)):
                link.send(bytes([byte]))
                time.sleep(0.02)

    @pytest.mark.parametrize("node", [2, 3])
    def test_idle_strangers_cost_few_threads_and_keep_nobody_out(self, job, node):
        before, listener = threading.active_count(), job.listen()
        address = HEAD, job.ports[0]
        links = job.network.call(
            node, lambda: [socket.create_connection(address) for _ in range(300)]
        )
        for link in links:
            job.enter_context(link)
        assert job.search().next_peer(handshake.SECONDS - 1).line.is_proven
        assert job.peer(listener).line.is_proven
        assert threading.active_count() - before < 150

    def test_a_host_gets_few_unproven_connections_and_proven_ones_still(self, job):
        job.listen()
        for task in range(1, 33):
            job.intrude(task=task)
        with pytest.raises(ConnectionError):
            job.intrude(task=33)
        assert job.peer(job.search(node=3)).line.is_proven

    @pytest.mark.parametrize("task", [0, -1, 2000, True, "1", None])
    def test_only_the_launchs_other_tasks_may_join(self, job, task):
        job.listen()
        with pytest.raises(ConnectionError):
            job.intrude(task=task)

    def test_a_peer_that_never_reads_is_dropped_and_blocks_nobody(self, job):
        listener = job.listen()
        job.intrude()
        line = job.peer(listener).line
        started = time.monotonic()
        for _ in range(300):
            line.send({"text": "x" * 100_000})
        assert line.receive(LONG) is None
        assert time.monotonic() - started < 20  # silence would take 30 s

    def test_a_flood_waits_outside(self, job):
        listener, stranger = job.listen(), job.intrude()
        line = job.peer(listener).line
        while select.select([], [stranger.socket], [], 0.5)[1]:
            stranger.say({"text": "x" * 1000})
        assert 0 < line.waiting < 100

    @pytest.mark.parametrize("depth", [30, 100_000])
    def test_deep_nesting_ends_the_connection(self, depth):
        ours, theirs = socket.socketpair()
        line = Connection(ours, Signer(b"", b"a"), Signer(b"", b"b"), "", is_proven=False)
        with theirs:
            body = b'{"a": ' + b"[" * depth + b"]" * depth + b"}"
            theirs.sendall(framed(Signer(b"", b"b").sign(body)))
            assert (line.receive(LONG), is_hung_up(theirs)) == (None, True)


JSON = st.recursive(
    st.none() | st.floats() | st.integers() | st.text(st.characters()),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=6,
)


@given(JSON)
def test_an_unproven_message_holds_only_plain_text_and_finite_numbers(value):
    message = parse(json.dumps({"value": value}).encode(), is_proven=False)
    text = json.dumps(message, ensure_ascii=False, allow_nan=False)
    assert one_line(text) == text
    assert not {"\\n", "\\r", "\\u001b"} & set(text.replace("\\\\", "").split('"'))


def test_no_bytes_pass_the_handshake_or_break_it(job):
    keys, server = job.keys("ours", {"ENVFIX_KEY_FILE": "named"}), job.server()
    unsigned = JSON.map(lambda value: bytes(32) + json.dumps(value).encode())
    step = st.binary(max_size=80) | st.sampled_from([b"file", b"munge", b"none", bytes(64)])
    pieces = st.lists((step | unsigned).map(framed) | st.binary(max_size=8), max_size=5)

    @given(pieces, st.booleans())
    def check(pieces, is_head):
        with job.connect() as theirs, server.accept()[0] as ours:
            line = Handshake(ours, job.launch, keys, job.ports[0])
            opening = b"" if is_head else framed(line._greeting + bytes(32))
            theirs.sendall(opening + b"".join(pieces))
            theirs.shutdown(socket.SHUT_WR)
            with pytest.raises((OSError, ValueError)):
                line.as_head(0) if is_head else line.as_joiner(0)

    check()


def test_unproven_profiles_are_printed_with_a_warning(job, monkeypatch, tmp_path):
    monkeypatch.setattr("envfix.host.peers.gather._PATIENCE", 1.5)
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    warnings = []
    search = job.search("theirs", node=3)

    def hang_up_when_told():
        with contextlib.closing(search.next_peer(LONG).line) as line:
            line.receive(LONG)

    in_background(hang_up_when_told)
    printed = job.network.call(1, gather, replace(job.launch, tasks=2), {"on": 1}, warnings.append)
    assert printed == [{"on": 1}, {"on": 3}]
    assert "task 1 are unproven; give all tasks one private file" in warnings[0]
