"""MkDocs' hooks. A link from the docs to another file of the project gets a page that shows that file."""

import json
import os
import re
from pathlib import Path
from typing import Any

from mkdocs.structure.files import File, Files

ROOT = Path(__file__).resolve().parent.parent
DOCS, OTHERS = ROOT / "docs", "files"
_LINK = re.compile(r"(?<=\]\()(?!https://)[\w./-]+")
_LANGUAGES = {".py": "python", ".yaml": "yaml"}
_sources: dict[str, Path] = {}  # of each page, by its place in the site


def on_files(files: Files, config: Any) -> Files:
    _sources.clear()
    _sources.update({file.src_uri: DOCS / file.src_uri for file in files.documentation_pages()})
    waiting = [*_sources.values(), ROOT / "CHANGELOG.md"]
    while waiting:
        path = waiting.pop()
        text = _page_of(path)
        if (place := _place_of(path)) not in _sources:
            _sources[place] = path
            files.append(File.generated(config, place, content=text))
        linked = (_target(path, link) for link in _LINK.findall(text))
        waiting += [each for each in linked if not each.is_relative_to(DOCS) and _place_of(each) not in _sources]
    return files


def on_page_markdown(markdown: str, page: Any, **_: Any) -> str:
    source, folder = _sources[page.file.src_uri], os.path.dirname(page.file.src_uri)
    return _LINK.sub(lambda link: os.path.relpath(_place_of(_target(source, link[0])), folder or "."), markdown)


def _target(source: Path, link: str) -> Path:
    return (source.parent / link).resolve()


def _place_of(path: Path) -> str:
    if path.is_relative_to(DOCS):
        return path.relative_to(DOCS).as_posix()
    return f"{OTHERS}/{path.relative_to(ROOT).as_posix().removesuffix('.md')}.md"


def _page_of(path: Path) -> str:
    title = f"# `{path.relative_to(ROOT)}`\n\n"
    if path.is_dir():
        return title + "".join(f"- [{file.name}]({path.name}/{file.name})\n" for file in sorted(path.glob("*.yaml")))
    text = path.read_text("utf-8")
    if path.suffix == ".md":
        return text
    if path.suffix == ".ipynb":
        cells = [(cell["cell_type"], "".join(cell["source"])) for cell in json.loads(text)["cells"]]
        return "\n\n".join(f"```python\n{cell}\n```" if kind == "code" else cell for kind, cell in cells)
    return f"{title}````{_LANGUAGES.get(path.suffix, 'text')}\n{text}````\n"
