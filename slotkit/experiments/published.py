"""Reading other papers' scores from a CSV file, as rows of a table."""

import csv
import io
import itertools
import math
import re
from collections.abc import Collection
from pathlib import Path

from slotkit._utils.errors import SlotkitError, unknown
from slotkit._utils.files import read_text
from slotkit.experiments.tables import Row

_BLANKS = ("", "-", "–", "—", "n/a")
_SHARES = re.compile(r"j|f|.*(mbo|iou|ari).*")  # scores that papers often give in percent


def read_published(path: Path) -> list[Row]:
    """A row for each line, with its values under the file's own headings."""
    if not path.is_file():
        raise SlotkitError(f"There is no file of published scores at {path}.")
    text = read_text(path).strip()
    if text.startswith("sep="):  # as Excel writes it
        text = text.partition("\n")[2]
    delimiter = max(",;\t", key=text.partition("\n")[0].count)
    table = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    lines = [[cell.strip() for cell in line] for line in table if "".join(line).strip()]
    header = [heading.casefold() for heading in lines[0]] if lines else []
    named = [heading for heading in header if heading]
    if "name" not in named or len(set(named)) < max(2, len(named)):
        raise SlotkitError(f"{path} must start with distinct headings, such as: name,mbo_i,mbo_c")
    rows = []
    for line in lines[1:]:
        cells = dict(itertools.zip_longest(header, line, fillvalue=""))
        if not (name := cells.pop("name")) or cells.pop("", ""):
            raise SlotkitError(
                f"In {path}, the line '{delimiter.join(line)}' does not fit its headings."
            )
        values = {x: [_number(y, path)] for x, y in cells.items() if y.casefold() not in _BLANKS}
        rows.append(Row(name=name, runs=[], values=values))
    return rows


def _number(text: str, path: Path) -> float:
    try:
        value = float(text.removesuffix("%").replace(",", ".")) / (100 if "%" in text else 1)
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise SlotkitError(f"{path} has '{text}' where a number belongs.")
    return value


def under_our_measures(row: Row, ours: Collection[str]) -> Row:
    """A heading such as `mbo_i` fills that column for every source, and `decoder.mbo_i` for one."""
    values: dict[str, list[float]] = {}
    for heading, (value,) in row.values.items():
        if not (measures := [x for x in ours if heading in (x, x.rpartition(".")[2])]):
            raise unknown(
                "metric among the published scores:", heading, {x.rpartition(".")[2] for x in ours}
            )
        if value > 1 and _SHARES.fullmatch(heading.rpartition(".")[2]):
            raise SlotkitError(
                f"{row.name} has {value:g} for {heading}, which runs from 0 to 1. Write {value:g}% "
                f"or {value / 100:g}."
            )
        values |= {measure: [value] for measure in measures}
    return Row(name=row.name, runs=[], values=values)
