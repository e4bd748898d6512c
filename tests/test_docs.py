"""The Python blocks of each page run as one program, and print what their comments say."""

import re

import pytest

from tests.problems import ROOT

PAGES = ["README.md", "docs/getting-started.md", "docs/scikit-learn.md", "docs/simulators.md"]


@pytest.mark.parametrize("page", PAGES)
def test_page(page, tmp_path, monkeypatch, capsys):
    code = "\n".join(re.findall(r"(?s)```python\n(.*?)```", (ROOT / page).read_text("utf-8")))
    monkeypatch.chdir(tmp_path)
    exec(code, {})
    printed = capsys.readouterr().out.splitlines()
    promised = re.findall(r"(?m)^print\(.*  # (.+)$", code)
    assert printed and printed[: len(promised)] == promised
