"""Runs a page's `python` blocks in order, and holds what each prints to the `text` block after it.

It needs nothing but the installed package: `python run_page.py [--first] PAGE ...`.
"""

import io
import os
import re
import sys
import tempfile
from contextlib import chdir, redirect_stdout
from pathlib import Path

BLOCK = re.compile(r"^```python\n(.*?)^```\n(?:\n```text\n(.*?)^```\n)?", re.DOTALL | re.MULTILINE)


def run_page(page, *, most=None):
    """Return the names that the blocks defined."""
    names = {}
    for code, expected in BLOCK.findall(Path(page).read_text(encoding="utf-8"))[:most]:
        with redirect_stdout(io.StringIO()) as printed:
            exec(code, names)
        assert printed.getvalue() == expected, f"{page} prints:\n{printed.getvalue()}"
    return names


if __name__ == "__main__":
    for page in [os.path.abspath(each) for each in sys.argv[1:] if each != "--first"]:  # noqa: PTH100
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            assert run_page(page, most=1 if "--first" in sys.argv else None), f"{page} has no example"
        print(Path(page).name, "runs")
