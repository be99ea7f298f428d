"""The examples of the README, the docs and examples/ run, and the docs' links and list of names are whole."""

import importlib.util
import re
import subprocess
import sys
from pathlib import Path

import pytest

import numfuse as nf

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def run(arguments, folder):
    done = subprocess.run([sys.executable, *arguments], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", list(filter(blocks, PAGES)), ids=lambda page: page.name)
def test_the_examples_of_a_page_run_in_order(page, tmp_path, use_gpu):
    examples = blocks(page)
    if any('device="vulkan"' in example for example in examples):
        use_gpu("vulkan")
    if not importlib.util.find_spec("torch"):
        examples = [example for example in examples if "torch" not in example]
    run(["-c", "\n".join(examples)], tmp_path)


@pytest.mark.parametrize("name", ["speed.py", "digits.py"])
def test_an_example_passes_its_own_checks(name, tmp_path):
    run([ROOT / "examples" / name], tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!http)([^#)]*)#?([^)]*)\)", prose):
        target = page.parent / (path or page.name)
        assert target.exists(), path
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title).replace(" ", "-").lower() for title in titles]


def test_the_api_page_has_every_public_name():
    assert set(re.findall(r"`nf\.(\w+)", (ROOT / "docs" / "api.md").read_text())) == set(nf.__all__)
