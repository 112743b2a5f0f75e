"""Formatting tables as Markdown, LaTeX and CSV, with special characters escaped."""

import csv
import io
import math
import re
import unicodedata
from collections.abc import Callable, Collection, Iterable, Sequence

import attrs

from slotkit._utils.console import printable

_GREEK = (
    "alpha beta gamma delta varepsilon zeta eta theta iota kappa lambda mu nu xi o pi rho varsigma "
    "sigma tau upsilon varphi chi psi omega A B Gamma Delta E Z H Theta I K Lambda M N Xi O Pi P "
    "Sigma T Upsilon Phi X Psi Omega"
)
_GREEK_CODES = (*range(0x3B1, 0x3CA), *range(0x391, 0x3A2), *range(0x3A3, 0x3AA))
_MATH = {
    **dict(zip(map(chr, _GREEK_CODES), _GREEK.split(), strict=True)),
    **{"±": "pm", "×": "times", "−": "-", "·": "cdot", "≤": "leq", "≥": "geq", "≠": "neq"},
    **{"≈": "approx", "→": "rightarrow", "∞": "infty", "°": "{}^\\circ", "²": "{}^2", "³": "{}^3"},
}
_LETTERS = {"ß": "ss", "æ": "ae", "Æ": "AE", "œ": "oe", "Œ": "OE", "ø": "o", "Ø": "O", "ł": "l"}
_LETTERS |= {"Ł": "L", "\N{LATIN SMALL LETTER DOTLESS I}": "i"}
_COMBINING = "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0323\u0327"
_ACCENTS = dict(zip(_COMBINING, "`'^~=u.\"rHvdc", strict=True))
# These escapes work in LaTeX without any package. Existing libraries of escapes assume packages
# such as fontenc and amssymb.
_LATEX = {
    **{chr(code): chr(code) for code in range(0x20, 0x7F)},
    **{sign: f"$\\{x}$" if re.fullmatch(r"\w\w+", x) else f"${x}$" for sign, x in _MATH.items()},
    **{sign: f"{{\\{name}}}" for sign, name in _LETTERS.items()},
    **{"–": "--", "—": "---", "\u2018": "`", "\u2019": "'", "“": "``", "”": "''"},
    **{sign: f"\\{sign}" for sign in "&%$#_{}"},
    # Braces stop LaTeX from reading these as an argument of the `\\` that ends the row before.
    **{sign: f"{{{sign}}}" for sign in "[]*"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
}


@attrs.frozen
class Sheet:
    """A table of text. The first `names` columns are aligned left, and the others right.

    `best` holds the row and column of each cell to set in bold.
    """

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    names: int = 1
    best: Collection[tuple[int, int]] = ()

    def cells(self, escape: Callable[[str], str], bold: str) -> list[list[str]]:
        """The header and the rows, escaped, with each best cell in place of the `%s` of `bold`."""
        return [
            [bold % escape(x) if (row, n) in self.best else escape(x) for n, x in enumerate(cells)]
            for row, cells in enumerate((self.header, *self.rows), -1)
        ]

    def to_markdown(self) -> str:
        rule = ["---" if column < self.names else "--:" for column in range(len(self.header))]
        header, *rows = self.cells(markdown, "**%s**")
        return "".join(f"| {' | '.join(row)} |\n" for row in (header, rule, *rows))

    def to_latex(self) -> str:
        """The table as a LaTeX `tabular`, which needs the package booktabs."""
        header, *rows = (" & ".join(row) + r" \\" for row in self.cells(latex, r"\textbf{%s}"))
        columns = "l" * self.names + "r" * (len(self.header) - self.names)
        lines = [r"\toprule", header, r"\midrule", *rows, r"\bottomrule"]
        return "\n".join([rf"\begin{{tabular}}{{{columns}}}", *lines, r"\end{tabular}", ""])


def markdown(text: str) -> str:
    """Escape `text` for Markdown.

    HTML's special characters become entities, since some renderers ignore a backslash there.
    """
    text = re.sub(r"[\\`*_\[\]|]", r"\\\g<0>", printable(text))
    return re.sub(r"[&<>~$]", lambda sign: f"&#{ord(sign[0])};", text)


def latex(text: str) -> str:
    """Escape `text` for pdflatex. A character that its fonts lack is written as [U+4E2D]."""
    return "".join(map(_latex_sign, unicodedata.normalize("NFC", printable(text))))


def _latex_sign(sign: str) -> str:
    if sign in _LATEX:
        return _LATEX[sign]
    pieces: list[str] = []
    for piece in unicodedata.normalize("NFKD", sign):
        if piece in _ACCENTS and pieces:
            pieces[-1] = f"\\{_ACCENTS[piece]}{{{pieces[-1]}}}"
        elif piece in _LATEX:
            pieces.append(_LATEX[piece])
        else:
            return f"{{[}}U+{ord(sign):04X}{{]}}"
    return "".join(pieces)


def to_csv(rows: Iterable[Sequence[str | float | None]]) -> str:
    """`rows` as CSV, with NaN as an empty cell.

    Text that a spreadsheet would run as a formula gets a leading apostrophe.
    """
    buffer = io.StringIO()
    csv.writer(buffer, lineterminator="\n").writerows(map(_cell, row) for row in rows)
    return buffer.getvalue()


def _cell(value: str | float | None) -> str | float | None:
    if isinstance(value, str):
        return "'" * value.lstrip().startswith(("=", "+", "-", "@")) + printable(value)
    return None if value is None or math.isnan(value) else value
