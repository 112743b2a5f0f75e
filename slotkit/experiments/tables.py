"""`Study` and `Row`, the results of `compare`, as tables in Markdown, LaTeX and CSV."""

from collections import defaultdict
from typing import Any

import attrs
import numpy as np

from slotkit._utils import markup
from slotkit.captions import caption
from slotkit.registry import available, installed

_LOWER_IS_BETTER = ("contrast", "relative_contrast")


@attrs.frozen(kw_only=True, eq=False)
class Row:
    """Runs whose configs differ only in their seeds.

    Attributes:
        name: What the names of their folders share.
        runs: The folders; none for a published row.
        values: By measure, a value for each run, or for each pair of runs (`smcc` and `r2`).
        chance: A measure's value with one side's images shuffled.
    """

    name: str
    runs: list[str]
    values: dict[str, list[float]] = attrs.Factory(dict)
    chance: dict[str, float] = attrs.Factory(dict)

    def summary(self, measure: str) -> tuple[float, float | None]:
        """The mean, and the standard deviation if there are several values."""
        values = self.values[measure]
        return float(np.mean(values)), float(np.std(values, ddof=1)) if len(values) > 1 else None

    def _cell(self, measure: str) -> str:
        if measure not in self.values:
            return ""
        mean, spread = self.summary(measure)
        text = f"{mean:.3f}" if spread is None else f"{mean:.3f} ± {spread:.3f}"
        return f"{text} ({self.chance[measure]:.3f})" if measure in self.chance else text


@attrs.frozen(kw_only=True, eq=False)
class Study:
    """The result of [`compare`][slotkit.compare].

    Attributes:
        images: How many were scored.
        data: The data set's name.
        split: The split that they are from.
        protocol: The rules that all scores were taken under.
        precision: The precision that frozen encoders ran in.
        rows: One for each config, in the order that the runs were given.
        unreadable: Files that were left out, with the reason for each.
    """

    images: int
    data: str
    split: str
    protocol: dict[str, Any]
    precision: str
    rows: list[Row]
    unreadable: dict[str, str]

    @property
    def caption(self) -> str:
        """A line that names the images, the data set and the protocol."""
        measures = (measure for row in self.rows for measure in row.values)
        return caption(self.images, self.data, self.split, self.protocol, self.precision, measures)

    @property
    def legend(self) -> str:
        chance = "; chance in brackets" * any(row.chance for row in self.rows)
        return f"{self.caption}; mean ± standard deviation over seeds{chance}"

    def sheets(self) -> list[markup.Sheet]:
        """A table for each source of scores, such as attention masks."""
        by_source: dict[str, dict[str, None]] = defaultdict(dict)
        for row in self.rows:
            for measure in row.values:
                by_source[measure.rpartition(".")[0] or "identifiability"][measure] = None
        sheets = []
        for source, measures in by_source.items():
            rows = [row for row in self.rows if measures.keys() & row.values.keys()]
            header = [source, "runs", *(measure.rpartition(".")[2] for measure in measures)]
            cells = [
                [x.name, str(len(x.runs) or "published"), *map(x._cell, measures)] for x in rows
            ]
            best = [(n, column) for column, x in enumerate(measures, 2) for n in _best(rows, x)]
            sheets.append(markup.Sheet(header, cells, best=best))
        return sheets

    def to_markdown(self) -> str:
        """The protocol, then a table for each source of scores."""
        sheets = (sheet.to_markdown() for sheet in self.sheets())
        return "\n".join([f"{markup.markdown(self.legend)}.\n", *sheets])

    def to_latex(self) -> str:
        """The same as one `table`, with the protocol as its caption. It needs booktabs."""
        sheets = "\\par\\medskip\n".join(sheet.to_latex() for sheet in self.sheets())
        start = f"\\begin{{table}}\n\\centering\\small\n\\caption{{{markup.latex(self.legend)}.}}\n"
        return f"{start}{sheets}\\end{{table}}\n"

    def to_csv(self) -> str:
        """A line for each row and measure, at full precision."""
        lines: list[Any] = [["name", "measure", "mean", "std", "count", "chance", "protocol"]]
        for row in self.rows:
            for measure, values in row.values.items():
                figures = (*row.summary(measure), len(values), row.chance.get(measure))
                lines.append([row.name, measure, *figures, self.caption])
        return markup.to_csv(lines)

    def to_dict(self) -> dict[str, Any]:
        """What `slotkit compare --json` prints."""
        return attrs.asdict(self)


def _best(rows: list[Row], measure: str) -> list[int]:
    """The numbers of the rows with the best mean as it is printed, unless no row is worse."""
    name = measure.rpartition(".")[2]
    metric = installed().find("metric", name).load() if name in available("metric") else None
    if not getattr(metric, "is_ranked", True):
        return []
    choose = min if getattr(metric, "is_error", name in _LOWER_IS_BETTER) else max
    means = {n: round(x.summary(measure)[0], 3) for n, x in enumerate(rows) if measure in x.values}
    best = [number for number, mean in means.items() if mean == choose(means.values())]
    return best if len(best) < len(means) else []
