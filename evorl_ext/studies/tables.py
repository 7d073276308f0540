"""A table of text as Markdown and as LaTeX. Names are the user's, so they are escaped."""

import re

from evorl_ext.reports.text import Rows

_IN_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
_IN_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "[": "{[}", "*": "{*}"} | {
    sign: f"\\{sign}" for sign in "&%$#_{}"
}


def markdown(rows: Rows) -> str:
    head, *body = ([re.sub(r"([\\|<*_`\[&$~])", r"\\\1", " ".join(cell.split())) for cell in row] for row in rows)
    return "".join(f"| {' | '.join(row)} |\n" for row in (head, ["---"] * len(head), *body))


def latex(rows: Rows) -> str:
    """It needs the package booktabs."""
    head, *body = (" & ".join(map(_for_latex, row)) + r" \\" for row in rows)
    columns = "l" + "r" * (len(rows[0]) - 1)
    lines = [
        rf"\begin{{tabular}}{{{columns}}}",
        r"\toprule",
        head,
        r"\midrule",
        *body,
        r"\bottomrule",
        r"\end{tabular}",
    ]
    return "\n".join(lines) + "\n"


def _for_latex(cell: str) -> str:
    escaped = "".join(_IN_LATEX.get(sign, sign) for sign in " ".join(cell.split()))
    return re.sub(r"(?<![\w-])-(?=\d)", "$-$", escaped)  # a minus, and no hyphen
