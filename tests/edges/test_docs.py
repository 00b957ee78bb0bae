"""Every `python` and `console` block in the docs runs. A `text` block right after Python is what it prints."""

import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import picture
import pytest
from run_page import run_page

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
CONSOLE = re.compile(r"^```console\n\$ (.*?)\n(.*?)^```\n", re.DOTALL | re.MULTILINE)
GUIDES = [ROOT / "README.md", *(ROOT / "docs" / f"{name}.md" for name in ("harness", "runtime", "tenants"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


@each_page
def test_examples_print_what_the_page_says(page, tmp_path, monkeypatch, own_adapters):
    if page not in GUIDES:  # those must run after an install, with no clone
        (tmp_path / "tests").symlink_to(ROOT / "tests")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TZ", "UTC")
    monkeypatch.setenv("COLUMNS", "80")
    run_page(page)
    for command, printed in CONSOLE.findall(page.read_text(encoding="utf-8")):
        assert subprocess.check_output([sys.executable, "-m", *shlex.split(command)], text=True) == printed


def test_an_example_that_prints_something_else_fails(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("```python\nprint(1)\n```\n\n```text\n2\n```\n")
    with pytest.raises(AssertionError, match="prints"):
        run_page(page)


def broken_links(page, markdown):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", markdown):
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors_of(target)):
            yield f"{path}#{anchor}"


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return [re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings]


@each_page
def test_links_lead_somewhere(page):
    assert [*broken_links(page, page.read_text(encoding="utf-8"))] == []
    assert len([*broken_links(page, "[a](#no-such-heading) [b](no-such-page.md)")]) == 2


def test_the_custom_adapter_example(capsys, own_adapters):
    runpy.run_path(str(ROOT / "docs" / "examples" / "custom_adapter.py"), run_name="__main__")
    assert '"tokens":{"input":1100,"output":90,"cache":{"read":800,"write":0}},"cost":0.014' in capsys.readouterr().out


def test_the_readmes_proof_is_what_its_code_prints(capsys):
    runpy.run_path(str(ROOT / "docs" / "examples" / "against_the_bill.py"))
    assert capsys.readouterr().out in (ROOT / "README.md").read_text(encoding="utf-8")


def test_the_readmes_picture_is_of_todays_output():
    assert picture.svg() == picture.PICTURE.read_text(encoding="utf-8")
