"""Every `python` and `console` block in the docs runs. A `text` block right after Python is what it prints."""

import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(python|console)\n(.*?)^```\n(?:\n```text\n(.*?)^```\n)?", re.DOTALL | re.MULTILINE)
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


@each_page
def test_examples_print_what_the_page_says(page, tmp_path, monkeypatch, capsys, own_adapters):
    (tmp_path / "tests").symlink_to(ROOT / "tests")
    monkeypatch.chdir(tmp_path)
    names = {}
    for language, code, printed in BLOCK.findall(page.read_text(encoding="utf-8")):
        if language == "python":
            exec(code, names)
            assert capsys.readouterr().out == printed
        else:
            command, _, printed = code.removeprefix("$ ").partition("\n")
            assert subprocess.check_output([sys.executable, "-m", *shlex.split(command)], text=True) == printed


@each_page
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_custom_adapter_example(capsys, own_adapters):
    runpy.run_path(str(ROOT / "docs" / "examples" / "custom_adapter.py"), run_name="__main__")
    assert '"tokens":{"input":200,"output":50,"cache":{"read":800,"write":0}},"cost":0.004' in capsys.readouterr().out
