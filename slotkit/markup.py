"""Tables as Markdown, LaTeX and CSV, in which whatever users named their files stays text."""

import csv
import io
import math
import re
from collections.abc import Iterable, Sequence

import attrs

from slotkit.console import printable

_LATEX = {
    **{sign: f"\\{sign}" for sign in "&%$#_{}"},
    **{sign: f"{{{sign}}}" for sign in "[]*"},  # or a line's start is an argument of \\
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
}


@attrs.frozen
class Sheet:
    """Rows of text under a header. The first `names` columns are names, and the rest figures."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    names: int = 1

    def to_markdown(self) -> str:
        rule = ["---" if column < self.names else "--:" for column in range(len(self.header))]
        header, *rows = ([markdown(cell) for cell in row] for row in (self.header, *self.rows))
        return "".join(f"| {' | '.join(row)} |\n" for row in (header, rule, *rows))

    def to_latex(self) -> str:
        """It needs the package booktabs."""
        header, *rows = (" & ".join(map(latex, row)) + r" \\" for row in (self.header, *self.rows))
        columns = "l" * self.names + "r" * (len(self.header) - self.names)
        lines = [r"\toprule", header, r"\midrule", *rows, r"\bottomrule"]
        return "\n".join([rf"\begin{{tabular}}{{{columns}}}", *lines, r"\end{tabular}", ""])


def markdown(text: str) -> str:
    """Entities for HTML's signs, since not every renderer takes a backslash before those."""
    text = re.sub(r"[\\`*_\[\]|]", r"\\\g<0>", printable(text))
    return re.sub(r"[&<>~$]", lambda sign: f"&#{ord(sign[0])};", text)


def latex(text: str) -> str:
    return printable(text).translate(str.maketrans(_LATEX))


def to_csv(rows: Iterable[Sequence[str | float | None]]) -> str:
    """Text that a spreadsheet would run as a formula gets an apostrophe. NaN is an empty cell."""
    buffer = io.StringIO()
    csv.writer(buffer, lineterminator="\n").writerows(map(_cell, row) for row in rows)
    return buffer.getvalue()


def _cell(value: str | float | None) -> str | float | None:
    if isinstance(value, str):
        return "'" * value.lstrip().startswith(("=", "+", "-", "@")) + printable(value)
    return None if value is None or math.isnan(value) else value
