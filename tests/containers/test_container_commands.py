"""`laneprobe container`, with programs on PATH that pose as docker and apptainer. No container starts."""

import csv
import os
import pty
import shlex
import subprocess
import sys
from pathlib import Path
from zipfile import ZipFile

import pytest
from support import LANEPROBE

from laneprobe import __version__
from laneprobe.cli.main import main

# It logs its words. A build reads its definition, needs the files that this copies, and keeps the labels.
MOCK = r"""#!/bin/bash
set -e
printf '%s\0' "${0##*/}" "$@" >>"$MOCK/log"; printf '\1' >>"$MOCK/log"
case "${0##*/} $1" in
"docker image") cat "$MOCK/$3" ;;
"apptainer inspect") cat "$2" ;;
"docker build")
    [ -z "$FAIL" ]; echo building; cat >/dev/null
    ls $(sed -n 's/^COPY \(.*\) [^ ]*$/\1/p' Dockerfile) >/dev/null
    tag=${*: -2:1}; grep ^LABEL Dockerfile >"$MOCK/${tag#--tag=}" ;;
"apptainer build")
    [ -z "$FAIL" ]; echo building; cat >/dev/null
    if grep -q localimage "$4"; then ls "$(sed -n 's/^From: //p' "$4")" >/dev/null; fi
    ls $(sed -n '/^%files/,/^$/s/^ *\([^ %]*\) .*/\1/p' "$4") >/dev/null
    grep '  laneprobe\.' "$4" >"$3" ;;
*) [ -z "$ECHO" ] || cat; exit "${STATUS:-0}" ;;
esac
"""
DOCKER_RUN = ["docker", "run", "--rm", "--pull=never", "--init", "--interactive"]
AMD = ["--device=/dev/kfd", "--device=/dev/dri", "--group-add=video"]
BOTH = pytest.mark.parametrize("runtime", ["--docker", "--apptainer"])


class Machine:
    def __init__(self, folder, capfd):
        self.folder, self.capfd = folder, capfd
        self.project, self.store = folder / "project", folder / "my: cache, here" / "containers"

    def __call__(self, *words, status=0):
        """Gives the commands that the runtimes got, but for their inspections."""
        (self.folder / "log").write_text("")
        found = main(["container", *map(str, words)])
        self.out, self.err = self.capfd.readouterr()
        assert found == status, self.err
        return self.commands()

    def commands(self):
        self.calls = [call.split("\0")[:-1] for call in (self.folder / "log").read_text().split("\1")[:-1]]
        return [call for call in self.calls if "inspect" not in call[:3]]

    def docker_tail(self):
        mount = f"--mount=type=bind,source={self.project},destination=/workspace"
        return ["--cap-add=SYS_PTRACE", "--shm-size=8g", mount, "--workdir=/workspace"]


@pytest.fixture
def container(tmp_path, monkeypatch, capfd):
    machine = Machine(tmp_path, capfd)
    machine.project.mkdir()
    for name in ("docker", "apptainer"):
        (tmp_path / name).write_text(MOCK)
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setenv("MOCK", str(tmp_path))
    monkeypatch.setenv("LANEPROBE_CACHE_DIR", str(machine.store.parent))
    monkeypatch.chdir(machine.project)
    return machine


def test_a_build_makes_the_toolchain_and_then_the_product(container):
    assert container("build", "--docker", "--apptainer", "--rocm", "7.0", "--network", "host") == [
        ["docker", "build", "--network=host", "--target=toolchain", "--tag=laneprobe-toolchain:rocm7.0", "."],
        ["docker", "build", "--network=host", "--target=product", "--tag=laneprobe:rocm7.0", "."],
        ["apptainer", "build", "--force", "../laneprobe-toolchain-rocm7.0.sif", "toolchain.def"],
        ["apptainer", "build", "--force", "../laneprobe-rocm7.0.sif", "product.def"],
    ]
    assert container.out.splitlines() == ["laneprobe:rocm7.0", str(container.store / "laneprobe-rocm7.0.sif")]


@BOTH
def test_a_new_laneprobe_keeps_the_toolchain_and_a_new_toolchain_does_not(container, monkeypatch, runtime):
    toolchain, product = container("build", runtime)
    monkeypatch.setattr("laneprobe.containers.wheel.pack", lambda: ("laneprobe-9-py3-none-any.whl", b"new"))
    assert len(container("run", runtime, "--no-gpu")) == 1
    assert "holds another laneprobe than this one" in container.err
    assert container("build", runtime) == [product]
    container("run", runtime, "--no-gpu")
    assert container.err == ""
    monkeypatch.setattr("laneprobe.containers.wheel.requirements", lambda extra=None: ["new"])
    assert container("build", runtime) == [toolchain, product]


@pytest.mark.parametrize(
    ("words", "tag", "devices"),
    [
        ("", "rocm7.2", AMD),
        ("--rocm 7.1 --network host", "rocm7.1", ["--network=host", *AMD]),
        ("--asan --no-gpu", "rocm7.2-asan", []),
        ("--cuda", "cuda", ["--gpus=all"]),
        ("--cpu", "cpu", []),
    ],
)
def test_docker_builds_a_missing_image_and_passes_its_devices(container, words, tag, devices):
    start = [*DOCKER_RUN, *devices, *container.docker_tail(), f"laneprobe:{tag}"]
    *builds, shell = container("run", "--docker", *words.split())
    assert [build[-2] for build in builds] == [f"--tag=laneprobe-toolchain:{tag}", f"--tag=laneprobe:{tag}"]
    assert shell == [*start, "bash"]
    command = ["laneprobe", "--cpu", "--", "a b", "$HOME", ""]
    assert container("run", "--docker", *words.split(), "--", *command) == [[*start, *command]]


@pytest.mark.parametrize(("words", "name", "driver"), [("--rocm=7.2", "rocm7.2", []), ("--cuda", "cuda", ["--nv"])])
def test_apptainer_runs_a_shell_or_a_command(container, words, name, driver):
    mount = f"--mount=type=bind,source={container.project},destination=/workspace"
    options, image = ["--cleanenv", *driver, mount, "--pwd=/workspace"], f"{container.store}/laneprobe-{name}.sif"
    assert container("run", "--apptainer", words)[2:] == [["apptainer", "shell", *options, image]]
    assert container("run", "--apptainer", words, "--run-options=--env 'A=b c'", "--", "ls", "-l") == [
        ["apptainer", "exec", *options, "--env", "A=b c", image, "ls", "-l"]
    ]


@BOTH
@pytest.mark.parametrize("name", ["my project", "a,readonly", "12:30:ro", 'the "$best"', "two\nlines", "größe"])
def test_any_folder_is_one_field_of_the_mount(container, runtime, name):
    (project := container.folder / name).mkdir()
    container("run", runtime, "--dry-run", "--project", f"../{name}")
    (mount,) = [word for word in shlex.split(container.out, comments=True) if word.startswith("--mount=")]
    assert list(csv.reader([mount[8:]])) == [["type=bind", f"source={project}", "destination=/workspace"]]


@BOTH
def test_a_dry_run_prints_what_a_real_one_runs_and_does_nothing(container, runtime):
    words = [runtime, "--asan", "--network=host", "--", "echo", "it's; here"]
    container("run", "--dry-run", *words)
    assert container.calls == [] and not container.store.parent.exists()
    change, *printed = filter(None, (shlex.split(line, comments=True) for line in container.out.splitlines()))
    container("build", "--dry-run", *words[:3])
    assert container.calls == [] and len(container.out.splitlines()) == 3
    assert printed == container("run", *words)
    assert change[0] == "cd" and Path(change[1], "install.sh").exists()


@BOTH
def test_input_output_and_status_are_the_commands_even_after_a_build(container, runtime):
    command = [*LANEPROBE, "container", "run", runtime, "--cpu", "--", "cat"]
    variables = os.environ | {"ECHO": "1", "STATUS": "7"}
    done = subprocess.run(command, input="data", capture_output=True, text=True, env=variables)
    assert (done.returncode, done.stdout) == (7, "data")


def test_a_terminal_is_passed_on(container):
    ours, theirs = pty.openpty()
    subprocess.run([*LANEPROBE, "container", "run", "--docker", "--cpu"], stdin=theirs, stdout=theirs, check=True)
    os.close(ours), os.close(theirs)
    assert container.commands()[-1] == [*DOCKER_RUN, "--tty", *container.docker_tail(), "laneprobe:cpu", "bash"]


def test_ranks_that_start_together_build_once(container):
    command = [*LANEPROBE, "container", "run", "--apptainer", "--", "true"]
    ranks = [subprocess.Popen(command, stderr=subprocess.PIPE, text=True) for _ in range(3)]
    assert "".join(rank.communicate()[1] for rank in ranks).count("laneprobe: building") == 2
    assert [rank.returncode for rank in ranks] == [0, 0, 0]


@BOTH
def test_a_failed_build_runs_nothing(container, monkeypatch, runtime):
    monkeypatch.setenv("FAIL", "1")
    assert [call[1] for call in container("run", runtime, status=1)] == ["build"]
    assert f"{runtime[2:]} could not build" in container.err.splitlines()[-1]


@pytest.mark.parametrize(
    ("words", "base", "torch"),
    [
        ("", "rocm/dev-ubuntu-24.04:7.2", "rocm7.2"),
        ("--rocm 7.0", "rocm/dev-ubuntu-24.04:7.0", "rocm7.0"),
        ("--rocm 7.1 --asan", "rocm/dev-ubuntu-24.04:7.1", None),
        ("--cuda", "nvidia/cuda:13.0.2-devel-ubuntu24.04", "cu130"),
        ("--cpu", "debian:12-slim", "cpu"),
        ("--base docker://host:5000/team/rocm:1.4 --asan-package rocblas-asan", "host:5000/team/rocm:1.4", None),
    ],
)
def test_both_definitions_do_the_same_with_files_that_are_there(container, words, base, torch):
    container("definition", *words.split(), "--context", "new folder")
    dockerfile = container.out.splitlines()
    container("definition", *words.split(), "--apptainer")
    definition = container.out.splitlines()
    assert container.calls == []

    def instructions(name):
        return [line.removeprefix(name) for line in dockerfile if line.startswith(name)]

    def section(name):
        start = definition.index(name) + 1
        return [line.strip() for line in definition[start : definition.index("", start)]]

    assert instructions("FROM ") == [f"{base} AS toolchain", "toolchain AS product"]
    assert definition[3:5] == ["Bootstrap: docker", f"From: {base}"]
    assert ["set -e", *instructions("RUN ")] == section("%post")
    assert [f"export {line}" for line in instructions("ENV ")] == section("%environment")
    copied = [name for line in instructions("COPY ") for name in line.split()[:-1]]
    assert [f"{name} /opt/laneprobe/setup/{name}" for name in copied] == section("%files")
    for header in (dockerfile[1], definition[1]):
        assert sorted(os.listdir(shlex.split(header[1:])[1])) == sorted(copied)
    assert instructions("RUN ")[0].endswith(f"/whl/{torch}" if torch else "install.sh toolchain")
    assert ("install.sh asan" in container.out) == ("HSA_XNACK" in container.out) == ("asan" in words)
    assert ("rocblas-asan" in container.out) == ("rocblas" in words)


def test_an_image_has_omniprobe_on_its_path(container, tmp_path):
    container("definition", "--cpu")
    lines = container.out.replace("/opt/", f"{tmp_path}/opt/").replace("/workspace", f"{tmp_path}/work").splitlines()
    (command := tmp_path / "opt/laneprobe/venv/bin/laneprobe").parent.mkdir(parents=True)
    command.write_text('#!/bin/sh\necho "$0"\n')
    command.chmod(0o755)
    steps = [line[4:] for line in lines if line.startswith(("RUN ", "ENV ")) and "install.sh" not in line]
    done = subprocess.run(["sh", "-ec", "\n".join([*steps, "omniprobe"])], capture_output=True, text=True)
    assert done.stdout == f"{tmp_path}/opt/omniprobe/bin/omniprobe\n"


def test_custom_bases_have_tags_of_their_own(container):
    bases = ["a/rocm:1", "b/rocm:1", f"a/rocm@sha256:{'0' * 64}", f"a/rocm:{'x' * 128}"]
    tags = {container("build", "--docker", "--asan", "--base", base)[-1][-2].partition(":")[2] for base in bases}
    assert len(tags) == 4
    assert all(len(tag) <= 128 and tag.replace("-", "").isalnum() for tag in tags)


def test_apptainer_starts_from_a_sif_file(container):
    (base := container.project / "my base.sif").touch()
    container("build", "--apptainer", "--base", base.name)
    (path,) = container.store.glob("*/toolchain.def")
    assert path.read_text().startswith(f"Bootstrap: localimage\nFrom: {base}\n")


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("", "required: ACTION"),
        ("shell", "invalid choice: 'shell'"),
        ("build", "build needs --docker or --apptainer"),
        ("run --docker --apptainer", "not both"),
        ("definition --docker --apptainer", "not both"),
        ("build --docker --rocm 6.4", "invalid choice: '6.4'"),
        ("build --docker --rocm 7.2 --cpu", "not allowed with"),
        ("build --docker --cuda --asan", "does not go with --cuda"),
        ("build --docker --network none", "invalid choice: 'none'"),
        ("build --docker --no-gpu", "build has no option --no-gpu"),
        ("build --docker -- ls", "only run takes a command"),
        ("run --docker ls -l", "put the command after --"),
        ("run --docker --project nowhere", "no folder 'nowhere'"),
        ('run --docker --run-options="\'a"', "no closing quotation"),
        ("build --docker --base ''", "--base takes an image's name"),
        ("build --docker --base 'rocm\nRUN true'", "--base takes an image's name"),
        ("build --docker --base rocm/PyTorch", "--base takes an image's name"),
        ("build --docker --apptainer --base a#1.sif", "Docker cannot start from"),
        ("build --apptainer --base none.sif", "no file 'none.sif'"),
        ("build --apptainer --base a#1.sif", "cannot hold the path"),
        ("build --docker --asan-package 'a; b-asan'", "such as rocblas-asan"),
        ("definition --context a#1.sif", "cannot write to"),
    ],
)
def test_bad_input_gets_one_line(container, words, cause):
    Path("a#1.sif").touch()
    container(*shlex.split(words), status=2)
    assert cause in container.err and len(container.err.splitlines()) == 1
    assert (container.out, container.calls) == ("", [])


def test_a_missing_runtime_is_named_before_anything_is_built(container, monkeypatch):
    (container.folder / "apptainer").unlink()
    monkeypatch.setenv("PATH", str(container.folder))
    assert container("build", "--docker", "--apptainer", status=2) == []
    assert "apptainer is not on PATH" in container.err
    container("build", "--apptainer", "--dry-run")


def test_a_cache_that_cannot_be_made_is_named(container):
    container.store.parent.touch()
    container("build", "--docker", status=1)
    assert "LANEPROBE_CACHE_DIR names another folder" in container.err


def test_no_image_is_built_or_run_from_a_cache_that_others_can_write(container):
    container.store.mkdir(parents=True)
    container.store.chmod(0o777)
    for action in ("build", "run"):
        assert container(action, "--apptainer", status=1) == []
        assert f"other users can write to {container.store}" in container.err


def test_the_wheel_installs_and_packs_itself_again_with_no_checkout(container, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    container("definition", "--context", "first")
    (wheel,) = Path("first").glob("*.whl")
    install = [sys.executable, "-m", "pip", "install", "--no-index", "--no-deps", "--no-compile", "--ignore-installed"]
    subprocess.run([*install, "--prefix", "installed", wheel], check=True, capture_output=True)
    (site,) = container.project.glob("installed/**/site-packages")
    assert sorted(path.name for path in site.glob("*.pth")) == ["laneprobe-attach.pth"]
    assert Path("installed/bin/laneprobe").exists()

    def installed(*words):
        variables = os.environ | {"PYTHONPATH": str(site)}
        return subprocess.run(
            [sys.executable, *words], env=variables, check=True, capture_output=True, text=True
        ).stdout

    assert installed("-c", "import laneprobe; print(*laneprobe.__path__)") == f"{site}/laneprobe\n"
    installed("-m", "laneprobe", "container", "definition", "--context", "second")
    assert Path("second", wheel.name).read_bytes() == wheel.read_bytes()

    needs = ["a>=1", "b; extra == 'hip'", "c; os_name == 'posix' and extra == 'hip'", "d; extra == 'triton'"]
    metadata = ["Name: laneprobe", f"Version: {__version__}", *(f"Requires-Dist: {line}" for line in needs)]
    next(site.glob("*.dist-info/METADATA")).write_text("\n".join(metadata))
    Path("installed/data.txt").write_text("shared")
    with open(next(site.glob("*.dist-info/RECORD")), "a") as record:
        record.write(os.path.relpath("installed/data.txt", site) + ",,\n")
    installed("-m", "laneprobe", "container", "definition", "--context", "third")
    assert ZipFile(Path("third", wheel.name)).read(f"laneprobe-{__version__}.data/data/data.txt") == b"shared"
    assert Path("third/requirements.txt").read_text() == "a>=1\nb\nc; os_name == 'posix'\n"
    assert Path("third/requirements-triton.txt").read_text() == "d\n"
