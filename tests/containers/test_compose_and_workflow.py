"""The compose file and the GitHub workflow, as their own tools read them."""

import os
import re
import shlex
import shutil
import subprocess

import pytest
from support import ROOT

from laneprobe.cli.main import main

WORKFLOW = ROOT / ".github/workflows/images.yml"
EXAMPLE = ROOT / "containers/.env.example"
VARIANTS = ["--cpu", "--cuda", *(f"--rocm=7.{minor}{asan}" for asan in ("", " --asan") for minor in range(3))]


def tool(name):
    path = shutil.which(name, path=f"{ROOT}/.venv/tools/bin:{os.environ['PATH']}")
    if not path:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is missing; scripts/test says how to get it")
    return path


def compose(variables_file):
    command = [tool("docker-compose"), "-f", EXAMPLE.with_name("compose.yaml"), "--env-file", variables_file, "config"]
    return subprocess.run(command, capture_output=True, text=True, env={"PATH": os.environ["PATH"]})


def services(variables_file):
    import yaml

    done = compose(variables_file)
    assert (done.returncode, done.stderr) == (0, "")
    return yaml.safe_load(done.stdout)["services"]


def test_each_variant_has_a_service_that_runs_it_as_laneprobe_does(capsys):
    found = services(EXAMPLE)
    for variant in VARIANTS:
        assert main(["container", "run", "--docker", "--dry-run", *variant.split()]) == 0
        *options, image, _ = shlex.split(capsys.readouterr().out.splitlines()[-1])
        service = found.pop(image.partition(":")[2])
        assert (service["image"], service["pull_policy"], service["tty"]) == (image, "never", True)
        given = {f"--device={path}" for path in re.findall(r"/dev/\w+", str(service.get("devices")))}
        given |= {f"--group-add={name}" for name in service.get("group_add", [])}
        given |= {f"--cap-add={name}" for name in service["cap_add"]}
        given |= {"--gpus=all"} if "nvidia" in str(service.get("deploy")) else set()
        assert given == {option for option in options if re.match("--(device|group|cap|gpus)", option)}
        (volume,) = service["volumes"]
        assert (volume["source"], volume["target"], service["working_dir"]) == (str(ROOT), "/workspace", "/workspace")
        assert "seccomp" not in str(service)
    assert list(found) == ["custom"]


def test_every_variable_of_the_example_works(tmp_path):
    text = re.sub("^#(?=LANEPROBE)", "", EXAMPLE.read_text(), flags=re.M)
    (tmp_path / "env").write_text(text.replace("=..", "=/my: project, here").replace("TAG=", "TAG=mine"))
    custom = services(tmp_path / "env")["custom"]
    assert (custom["image"], custom["network_mode"]) == ("laneprobe:mine", "host")
    assert (custom["security_opt"], custom["volumes"][0]["source"]) == (["seccomp=unconfined"], "/my: project, here")


def test_compose_asks_for_its_variables(tmp_path):
    (tmp_path / "env").touch()
    done = compose(tmp_path / "env")
    assert done.returncode != 0 and "copy .env.example to .env" in done.stderr


def test_the_workflow_passes_actionlint():
    done = subprocess.run([tool("actionlint"), WORKFLOW], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_workflow_builds_every_variant_with_commands_that_laneprobe_takes():
    import yaml

    job = yaml.safe_load(WORKFLOW.read_text())["jobs"]["image"]
    assert job["strategy"]["matrix"] == {"runtime": ["docker", "apptainer"], "variant": VARIANTS}
    commands = [found[1] for step in job["steps"] if (found := re.search('" container (.*)', step.get("run", "")))]
    assert len(commands) == 2
    for command in commands:
        filled = command.replace("${{ matrix.runtime }}", "docker").replace("${{ matrix.variant }}", VARIANTS[-1])
        action, *words = shlex.split(filled)
        assert main(["container", action, "--dry-run", *words]) == 0
