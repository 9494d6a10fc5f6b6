"""The manual against the product."""

import re
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_the_python_example_runs(machine):
    (code,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "measure.md").read_text(), re.DOTALL)
    done = machine.run(sys.executable, "-c", code)
    assert done.stdout.startswith("epoch: ") and done.stderr.startswith("wattsmith: validation: ")


@pytest.mark.parametrize("command", ["run -- sleep 1.5", "demo", "doctor"])
def test_every_key_of_a_result_is_documented(machine, command):
    def keys(value):
        if isinstance(value, dict):
            return set(value).union(*map(keys, value.values()))
        return set().union(*map(keys, value)) if isinstance(value, list) else set()

    name, *rest = command.split()
    machine.wattsmith(name, "--json", "result.json", *rest)
    assert keys(machine.result()) <= set(re.findall(r"`(\w+)`", (ROOT / "docs" / "results.md").read_text()))


def test_every_option_of_run_is_documented(machine):
    options = set(re.findall(r"--[a-z][a-z0-9-]+", machine.wattsmith("run", "--help").stdout)) - {"--help"}
    assert options <= set(re.findall(r"--[a-z][a-z0-9-]+", (ROOT / "docs" / "run.md").read_text()))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    assert all((page.parent / target).exists() for target in re.findall(r"\]\(([\w./-]+)", page.read_text()))
