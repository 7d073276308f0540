import re
from pathlib import Path

import make_config_docs

ROOT = Path(__file__).parent.parent


def test_the_config_page_is_current():
    assert make_config_docs.PAGE.read_text("utf-8") == make_config_docs.page(), "run scripts/make_config_docs.py"


def test_ci_runs_the_readmes_test_command():
    (command,) = [line for line in (ROOT / "README.md").read_text("utf-8").splitlines() if ".venv/bin/pytest" in line]
    assert command in (ROOT / ".ci" / "run").read_text()


def test_links_lead_somewhere():
    pages = [ROOT / "README.md", *ROOT.glob("docs/*.md")]
    links = [page.parent / link for page in pages for link in re.findall(r"\]\(([\w./-]+)", page.read_text("utf-8"))]
    assert links
    assert [link for link in links if not link.exists()] == []
