"""The manual's code runs, its links lead somewhere, and its reference names everything public."""

import re

import pytest

import augd
from tests.support.pages import PAGES, code_of
from tests.support.servers import ROOT, run_script


@pytest.mark.parametrize("page", [page for page in PAGES if code_of(page)], ids=lambda page: page.name)
def test_a_pages_code_runs(server, page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_script(code_of(page), tmp_path, HF_HUB_OFFLINE="1", HF_HOME=str(tmp_path))


def test_links_lead_somewhere():
    links = [(page, link) for page in PAGES for link in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())]
    assert links
    assert [f"{page.name}: {link}" for page, link in links if not (page.parent / link).exists()] == []


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []


def test_the_reference_names_everything_public():
    reference = (ROOT / "docs/reference.md").read_text()
    assert [name for name in augd.__all__ if not re.search(rf"[`.]{name}\b", reference)] == []


def test_the_guide_to_extending_quotes_the_source():
    quotes = re.findall(r"<!-- from (\S+) -->\n```\w+\n(.*?)```", (ROOT / "docs/extending.md").read_text(), re.DOTALL)
    assert len(quotes) == 2
    for file, code in quotes:
        assert code in re.sub(r'    """.*?"""\n+', "", (ROOT / file).read_text(), flags=re.DOTALL)
