"""The HTML around the plots. Every text is escaped here, and the page may load nothing."""

import base64
import json
from collections.abc import Iterable
from html import escape
from importlib.resources import files
from typing import Any

import numpy as np

from evorl_ext.reports.figures import Figure
from evorl_ext.reports.text import Rows

MARK = '<meta name="generator" content="evorl-ext">'
_POLICY = "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data: blob:"
_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1f2328; max-width: 1200px; margin: 2rem auto; padding: 0 1rem }
h1 { margin-bottom: 0; overflow-wrap: anywhere } h2 { margin-top: 2rem; border-bottom: 1px solid #d0d7de }
table { border-collapse: collapse; margin: 1rem 0; display: block; overflow-x: auto }
th, td { padding: .25rem 1.5rem .25rem 0; border-bottom: 1px solid #e8eaed }
.findings { background: #fff8e6; border-left: 4px solid #e69f00; padding: .6rem 1rem .6rem 2rem }
.plots { display: grid; gap: .5rem 1rem; grid-template-columns: repeat(auto-fill, minmax(min(100%, 360px), 1fr)) }
.plots.wide { grid-template-columns: repeat(auto-fit, minmax(min(100%, 520px), 1fr)) }
.plot { height: 280px; min-width: 0 } .wide .plot { height: 380px }
pre { background: #f6f8fa; padding: 1rem; overflow-x: auto }
"""
_DRAW = """
for (const holder of document.querySelectorAll(".plot")) {
  const {data, layout} = JSON.parse(holder.nextElementSibling.textContent);
  Plotly.newPlot(holder, data, layout, {responsive: true, displaylogo: false, showSendToCloud: false});
}
"""
_CELL = 'style="text-align: left; vertical-align: top; white-space: pre-line"'  # inline, for notebooks too


def element(tag: str, text: object) -> str:
    return f"<{tag}>{escape(str(text))}</{tag}>"


def table(rows: Rows, heading: bool = True) -> str:
    """The first row heads the columns, or else the first column heads the rows."""

    def cell(row: int, column: int, text: str) -> str:
        is_heading = row == 0 if heading else column == 0
        tag = "th" if is_heading else "td"
        return f"<{tag} {_CELL}>{escape(text)}</{tag}>"

    body = "".join(f"<tr>{''.join(cell(r, c, text) for c, text in enumerate(row))}</tr>" for r, row in enumerate(rows))
    return f"<table>{body}</table>" if rows else ""


def notices(texts: Iterable[str]) -> str:
    items = "".join(element("li", text) for text in texts)
    return f'<ul class="findings">{items}</ul>' if items else ""


def plots(title: str, figures: Iterable[Figure], wide: bool = False) -> str:
    holders = "".join(
        '<div class="plot"></div><script type="application/json">'
        + json.dumps(figure, default=_array, separators=(",", ":")).replace("<", "\\u003c")
        + "</script>"
        for figure in figures
    )
    classes = "plots wide" if wide else "plots"
    return f'{element("h2", title)}<div class="{classes}">{holders}</div>' if holders else ""


def document(title: str, parts: Iterable[str]) -> bytes:
    library = (files("plotly") / "package_data" / "plotly.min.js").read_text("utf-8")
    head = f'<meta charset="utf-8">{MARK}<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
    head += '<meta name="viewport" content="width=device-width"><link rel="icon" href="data:,">'
    return (
        f'<!doctype html>\n<html lang="en"><head>{head}{element("title", title)}<style>{_STYLE}</style></head>\n'
        f"<body>{element('h1', title)}\n{''.join(parts)}\n"
        f"<script>{library}</script><script>{_DRAW}</script></body></html>\n"
    ).encode(errors="replace")


def _array(array: np.ndarray) -> Any:
    """Numbers go in Plotly's binary form, which is a third the size of text."""
    if array.dtype == object:
        return array.tolist()
    kind = "u2" if array.dtype.kind == "i" and array.max(initial=0) < 2**16 else "f4"
    return {"dtype": kind, "bdata": base64.b64encode(array.astype(f"<{kind}").tobytes()).decode()}
