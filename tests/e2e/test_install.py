"""Installed outside the checkout, from a wheel and from a git URL."""

import json
import shutil
import subprocess
import sys

import pytest

from tests.support.machine import JOB, ROOT

PIP = [sys.executable, "-m", "pip"]


def call(*command, **options):
    subprocess.run(command, check=True, **options)


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_an_installed_copy_shows_the_demo_and_governs_a_job(machine, origin):
    if origin == "git" and not shutil.which("git"):
        pytest.skip("git is not installed")
    source, venv = machine.folder / "source", machine.folder / "venv"
    shutil.copytree(ROOT / "src", source / "src")
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, source)
    call(sys.executable, "-m", "venv", "--without-pip", venv)
    if origin == "wheel":
        call(*PIP, "wheel", "-q", "--no-deps", "-w", machine.folder, source)
        (target,) = machine.folder.glob("*.whl")
    else:
        for words in ("init -q", "add .", "-c user.name=test -c user.email=test@example.org commit -qm test"):
            call("git", *words.split(), cwd=source)
        target = f"git+{source.as_uri()}"
    call(*PIP, "--python", venv, "install", "-q", "--no-compile", target)
    shutil.rmtree(source)

    wattsmith = venv / "bin/wattsmith"
    assert json.loads(machine.run(wattsmith, "demo", "--json", "-").stdout)["saved_pct"] > 15
    done = machine.run(wattsmith, "run", "--json", "result.json", "--", venv / "bin/python", JOB[1], "--seconds", "8")
    assert done.returncode == 0, done.stderr
    assert (machine.result()["signal"], machine.result()["steered"]) == ("step", True)
    assert machine.as_found
