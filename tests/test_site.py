import functools
import subprocess
import sys
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PHONE = {"width": 360, "height": 740}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A strict build fails on any link or anchor that leads nowhere."""
    folder = tmp_path_factory.mktemp("site")
    command = [sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", folder]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return folder


@pytest.fixture(scope="module")
def address(site):
    with ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(SimpleHTTPRequestHandler, directory=site)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_it_has_the_docstrings_and_the_examples_that_it_links_to(site):
    assert "Train every config on every task with every seed" in (site / "api.html").read_text("utf-8")
    assert "SmoothSAC" in (site / "files/examples/smooth_sac.py.html").read_text("utf-8")


def test_every_page_fits_a_phone_and_loads_nothing_from_elsewhere(site, address, browser):
    page, requests = browser.new_page(viewport=PHONE), []
    page.on("request", lambda request: requests.append(request.url))
    widths = {}
    for path in [*site.glob("*.html"), *site.glob("agents/*.html")]:
        if path.stem != "404":
            page.goto(f"{address}/{path.relative_to(site)}")
            widths[path.name] = page.evaluate("document.documentElement.scrollWidth")
    assert len(widths) > 30
    assert {name: width for name, width in widths.items() if width > PHONE["width"]} == {}
    assert [url for url in requests if not url.startswith(address)] == []


def test_its_search_finds_a_page(address, browser):
    page = browser.new_page()
    page.goto(f"{address}/index.html?q=hindsight")
    assert "hindsight replay" in page.locator(".md-search-result__item", has_text="Goals and hidden").inner_text()
