"""The recipes of docs/shipping.md, read from the page and run without a container engine.

With ENVFIX_TEST_IN_FULL=1, pip really installs envfix and the lock is a real one.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import textwrap
from pathlib import Path

import pytest
import yaml
from jupyter_client.manager import start_new_kernel

from support.channel import PLACEHOLDER, Channel, serving
from support.cli import ENVFIX, REPOSITORY, envfix, environment

PAGE = (REPOSITORY / "docs/shipping.md").read_text()
IN_FULL = bool(os.environ.get("ENVFIX_TEST_IN_FULL"))
SOURCE = f"git+{REPOSITORY.as_uri()}"
PROBE = "import os, sys, torch; print(sys.prefix, os.environ.get('ACTIVATED'))"

if IN_FULL:
    pytestmark = pytest.mark.network

# The real ones take a quarter of a minute for each recipe.
PYTHON3 = """\
#!/bin/sh -e
[ "$1 $2" = "-m venv" ]
mkdir -p "$3/bin"
cp "$0-pip" "$3/bin/pip"
"""
PIP = f"""\
#!/bin/bash -e
[[ "$1" = install && "${{@: -1}}" = "{SOURCE}" ]]
ln -s "{ENVFIX}" "${{0%/*}}/envfix"
"""


def recipe(heading, language):
    section = PAGE.split(f"\n## {heading}\n")[1].split("\n## ")[0]
    return re.search(rf"```{language}\n(.*?)```", section, re.DOTALL)[1]


def run(command, env, cwd):
    done = subprocess.run(command, env=env, cwd=cwd, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, f"{command}\n{done.stdout}{done.stderr}"
    return done.stdout


def tiny_packages(channel):
    """A Python that is the tests' own, with their ipykernel and pytest, and an empty torch."""
    python = Path(sys.executable).resolve()
    series = "{}.{}".format(*sys.version_info)
    site = f"lib/python{series}/site-packages"
    files = {
        "bin/python": f'#!/bin/bash\nexec -a "{PLACEHOLDER}/bin/python" "{python}" "$@"\n',
        "pyvenv.cfg": f"home = {python.parent}\n",
        f"{site}/tests.pth": sysconfig.get_path("purelib"),
    }
    return [
        channel.add("python", f"{series}.9", files=files),
        channel.add("cuda-version", "12.6"),
        channel.add("pytorch", "2.5.1", "cuda126_h0_303", ["__cuda"], {f"{site}/torch.py": "\n"}),
    ]


@pytest.fixture(scope="module")
def lock(tmp_path_factory):
    """Its text, and the server of its local packages."""
    root = tmp_path_factory.mktemp("channel")
    channel = Channel(root)
    if IN_FULL:
        made = envfix("lock", "ipykernel", "pytest", "--gpus=0", "--python=3.6", "--torch=1.6")
        assert made.code == 0, made.err
        lines = [line for line in made.out.splitlines() if not line.startswith("#")]
    else:
        lines = ["@EXPLICIT", *tiny_packages(channel)]
    # In bash's own syntax, as some of conda-forge's are.
    hook = f'[[ -d "$CONDA_PREFIX" ]] && export ACTIVATED="{PLACEHOLDER}"\n'
    lines.append(channel.add("hook", "1", files={"etc/conda/activate.d/hook.sh": hook}))
    with serving(root) as server:
        yield "\n".join(lines).replace(root.as_uri(), server.url) + "\n", server


@pytest.fixture
def project(tmp_path, lock):
    text, server = lock
    server.faults.clear()
    folder = tmp_path / "my project"
    folder.mkdir()
    (folder / "env.lock").write_text(text)
    return folder


@pytest.fixture
def base(tmp_path, no_driver):
    """The variables of a machine that has Python, and neither envfix nor a GPU."""
    tools = tmp_path / "tools"
    tools.mkdir()
    if not IN_FULL:
        for name, text in {"python3": PYTHON3, "python3-pip": PIP}.items():
            (tools / name).write_text(text)
            (tools / name).chmod(0o755)
    variables = environment(no_driver | {"PATH": f"{tools}:/usr/bin:/bin"})
    del variables["ENVFIX_CACHE_DIR"]
    return variables | {"XDG_CACHE_HOME": str(tmp_path / "home-cache")}


def below(root, text):
    return re.sub(r"/opt/|/var/cache/", lambda folder: f"{root}{folder[0]}", text)


def copy(source, target):
    Path(target).parent.mkdir(parents=True, exist_ok=True)
    subprocess.run(["cp", "--archive", "--no-target-directory", source, target], check=True)


def assert_image_works(entry_point, env, root):
    prefix = root / "opt/env"
    assert run([*entry_point, "python", "-c", PROBE], env, root) == f"{prefix} {prefix}\n"
    # Without the entry point, as under `docker exec`.
    job = ["envfix", "run", "-p", prefix, "--", "python", "-c", PROBE]
    assert run(job, env, root) == f"{prefix} {prefix}\n"
    assert run([*entry_point, "envfix", "run", "--", "echo", "a  b"], env, root) == "a  b\n"


@pytest.mark.slow
def test_dockerfile(project, base, tmp_path):
    root, stages = tmp_path / "root", tmp_path / "stages"
    stages.mkdir()
    stage, env, settings = None, {}, {}
    for line in below(root, recipe("Docker", "dockerfile")).replace("\\\n", "").splitlines():
        instruction, _, rest = line.partition(" ")
        if instruction == "FROM":
            if stage:
                root.rename(stages / stage)
            root.mkdir()
            stage, env = rest.partition(" AS ")[2], dict(base)
        elif instruction == "ARG":
            env[rest] = {"ENVFIX_SOURCE": SOURCE}[rest]
        elif instruction == "ENV":
            name, _, value = rest.partition("=")
            env[name] = run(["sh", "-c", f'printf %s "{value}"'], env, root)
        elif instruction == "COPY" and rest.startswith("--from="):
            earlier, source, target = rest.removeprefix("--from=").split()
            copy(stages / earlier / Path(source).relative_to(root), target)
        elif instruction == "COPY":
            source, target = rest.split()
            copy(project / source, target)
        elif instruction == "RUN" and rest.startswith("--mount="):
            cache, command = rest.removeprefix("--mount=type=cache,target=").split(None, 1)
            Path(cache).mkdir(parents=True)
            run(["sh", "-c", command], env, root)
            assert os.listdir(cache)
            shutil.rmtree(cache)
        elif instruction == "RUN":
            run(["sh", "-c", rest], env, root)
        elif line:
            settings[instruction] = json.loads(rest)
    shutil.rmtree(stages)
    assert settings.keys() == {"ENTRYPOINT", "CMD"}
    assert_image_works(settings["ENTRYPOINT"], env, root)


@pytest.mark.slow
def test_apptainer_definition(project, base, tmp_path):
    root = tmp_path / "root"
    text = below(root, recipe("Apptainer", "singularity")).replace("{{ ENVFIX_SOURCE }}", SOURCE)
    _header, *parts = re.split(r"^%(\w+)\n", text, flags=re.MULTILINE)
    sections = dict(zip(parts[::2], map(textwrap.dedent, parts[1::2]), strict=True))
    assert sections.keys() == {"files", "post", "environment", "runscript"}
    for line in sections["files"].strip().splitlines():
        source, target = line.split()
        copy(project / source, target)
    run(["sh", "-e", "-c", sections["post"]], base, root)
    assert not list(root.glob("var/cache/*"))
    variables = run(["sh", "-c", sections["environment"] + "env -0"], base, root)
    env = dict(entry.split("=", 1) for entry in variables.split("\0") if entry)
    assert_image_works(["sh", "-c", sections["runscript"], "runscript"], env, root)


def run_job(job, project, base, temp):
    """As GitHub's runner does the `run` steps."""

    def expanded(table):
        values = {"runner.temp": str(temp), "vars.ENVFIX_SOURCE": SOURCE}
        return {
            name: re.sub(r"\$\{\{ (\S+) }}", lambda found: values[found[1]], text)
            for name, text in table.get("env", {}).items()
        }

    added = temp / "github-path"
    added.touch()
    env = base | {"RUNNER_TEMP": str(temp), "GITHUB_PATH": str(added)} | expanded(job)
    for step in job["steps"]:
        if "run" in step:
            path = ":".join([*reversed(added.read_text().splitlines()), base["PATH"]])
            run(["bash", "-e", "-c", step["run"]], env | {"PATH": path} | expanded(step), project)


@pytest.mark.slow
def test_github_job(project, base, lock, tmp_path):
    (job,) = yaml.safe_load(recipe("GitHub Actions", "yaml"))["jobs"].values()
    (cache,) = [step["with"] for step in job["steps"] if "actions/cache" in step.get("uses", "")]
    assert "hashFiles('env.lock')" in cache["key"]
    cached = Path(cache["path"]).relative_to("${{ runner.temp }}")
    (project / "test_project.py").write_text(
        "import os, sys, torch\ndef test_it(): assert os.environ['ACTIVATED'] == sys.prefix\n"
    )
    base["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"  # those of this suite
    first, second = tmp_path / "first", tmp_path / "second"
    first.mkdir()
    run_job(job, project, base, first)

    copy(first / cached, second / cached)
    shutil.rmtree(first)
    _, server = lock
    server.faults["/"] = 404
    run_job(job, project, base, second)


@pytest.mark.slow
def test_jupyter_kernel(project, base, tmp_path, monkeypatch):
    installed = envfix("install", "env.lock", "-p", "env", cwd=project, env=base)
    assert installed.code == 0, installed.err
    for name in ("JUPYTER_DATA_DIR", "IPYTHONDIR"):
        base[name] = str(tmp_path / name)
        monkeypatch.setenv(name, base[name])
    run(["bash", "-e", "-c", recipe("Jupyter", "bash")], base, project)

    printed = []

    def hear(message):
        if message["msg_type"] == "stream":
            printed.append(message["content"]["text"])
            if "asleep" in printed[-1]:
                manager.interrupt_kernel()

    manager, client = start_new_kernel(kernel_name="myproject", cwd=tmp_path, env=base)
    try:
        cell = f"{PROBE}\n!command -v python\nimport time; print('asleep'); time.sleep(60)"
        reply = client.execute_interactive(cell, output_hook=hear, timeout=50)
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
    prefix = project / "env"
    assert "".join(printed).splitlines() == [f"{prefix} {prefix}", f"{prefix}/bin/python", "asleep"]
    assert reply["content"]["ename"] == "KeyboardInterrupt"
