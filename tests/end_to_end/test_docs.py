"""The manual's code runs, and its links lead somewhere. The tutorial and the recipes have tests of their own."""

import re

import pytest

from tests.golden.cases import CASES
from tests.support.pages import PAGES, code_of
from tests.support.servers import ROOT, run_script


def text_of(path):
    return (ROOT / path).read_text(encoding="utf-8")


def name_of(page):
    return page.relative_to(ROOT).as_posix()


@pytest.mark.parametrize("page", [page for page in PAGES if code_of(page)], ids=name_of)
def test_a_pages_code_runs(server, page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_script(code_of(page), tmp_path, HF_HUB_OFFLINE="1", HF_HOME=str(tmp_path))


def test_links_lead_somewhere():
    pages = [*PAGES, ROOT / "CONTRIBUTING.md", ROOT / "benchmarks/README.md"]
    links = [(page, link) for page in pages for link in re.findall(r"\]\((?!https?:)([^)#]+)", text_of(page))]
    assert links
    assert [f"{name_of(page)}: {link}" for page, link in links if not (page.parent / link).exists()] == []


def test_the_readme_lists_every_page():
    """The reference's own pages are reached through docs/reference.md."""
    pages = [name_of(page) for page in PAGES if page.parent.name == "docs"]
    assert [page for page in pages if f"({page})" not in text_of("README.md")] == []


def test_the_readmes_pipeline_is_the_one_whose_results_are_pinned(server):
    variables = {}
    exec(code_of(PAGES[0]), variables)
    assert variables["aug"] == CASES["readme-crop-first"].pipeline


def test_the_guide_to_extending_quotes_the_source():
    quotes = re.findall(r"<!-- from (\S+) -->\n```\w+\n(.*?)```", text_of("docs/extending.md"), re.DOTALL)
    assert len(quotes) == 2
    for file, code in quotes:
        assert code in re.sub(r'    """.*?"""\n+', "", text_of(file), flags=re.DOTALL)
