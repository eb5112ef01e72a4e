from tests.support.pages import PAGES, code_of
from tests.support.servers import run_script


def test_the_manuals_torchvision_code_runs(server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    scripts = [code for page in PAGES if (code := code_of(page, "needs torchvision"))]
    assert scripts
    for code in scripts:
        run_script(code, tmp_path)
