"""The manual's code runs, and its list of names is whole."""

import ast
import re
from pathlib import Path

import pytest

import admbayes as adm

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = {page: page.read_text("utf-8") for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]}


@pytest.mark.parametrize("page", [page for page, text in PAGES.items() if BLOCK.search(text)], ids=lambda x: x.name)
def test_a_page_runs_from_top_to_bottom(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "__main__"}
    for block in BLOCK.finditer(PAGES[page]):
        padding = "\n" * PAGES[page].count("\n", 0, block.start(1))  # so that a traceback shows the page's own line
        exec(compile(padding + block[1], page, "exec"), names)


def test_links_lead_somewhere():
    links = [(page, link) for page, text in PAGES.items() for link in re.findall(r"\]\(([\w./-]+)(?:#.*?)?\)", text)]
    assert links
    assert [(page.name, link) for page, link in links if not (page.parent / link).exists()] == []


def test_the_api_page_lists_every_public_name():
    assert sorted(re.findall(r"^\| `adm\.(\w+)", PAGES[ROOT / "docs" / "api.md"], re.MULTILINE)) == adm.__all__


def test_type_checkers_see_what_is_exported():
    tree = ast.parse(Path(adm.__file__).read_text("utf-8"))
    imports = next(node for node in tree.body if isinstance(node, ast.If)).body
    seen = {alias.asname: node.module.removeprefix("admbayes.") for node in imports for alias in node.names}
    assert seen == adm._HOMES
    assert all(getattr(adm, name).__name__ == name for name in adm.__all__)
