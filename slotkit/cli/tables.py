"""The tables that the command line prints."""

from collections.abc import Mapping

from rich.console import Console
from rich.table import Table

import slotkit
from slotkit._utils.console import printable
from slotkit._utils.markup import Sheet
from slotkit.captions import with_interval

# Wider than any table, so that no name or figure is cut short.
_stdout = Console(markup=False, highlight=False, emoji=False, width=10_000)


def print_sheet(sheet: Sheet) -> None:
    header, *rows = sheet.cells(printable, "%s *")
    table = Table(*header, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*row)
    _stdout.print(table)


def print_scores(reports: Mapping[str, slotkit.Report]) -> None:
    first = next(iter(reports.values()))
    print(printable(f"{first.caption}; 95% intervals"))
    rows = []
    for source, names in first.per_image.items():
        for name in names:
            found = [(r.scores[source][name], r.intervals[source][name]) for r in reports.values()]
            rows.append([source, name, *(with_interval(*score) for score in found)])
    print_sheet(Sheet(["source", "metric", *reports], rows))


def print_object_scores(scored: slotkit.ObjectScores) -> None:
    print(printable(f"{scored.caption}; {scored.seconds:.2f} s a photo; 95% intervals"))
    rows = [(name, with_interval(x, scored.intervals[name])) for name, x in scored.scores.items()]
    print_sheet(Sheet(("metric", "score"), rows))


def print_study(study: slotkit.Study) -> None:
    print(printable(study.legend))
    for sheet in study.sheets():
        print()
        print_sheet(sheet)


def print_distances(distances: slotkit.Distances) -> None:
    print(f"{distances.images:,} images on each side; features from {distances.network}")
    values = {
        "reconstructions (RFID)": distances.rfid,
        "composed scenes (CFID)": distances.cfid,
        "training images": distances.floor,
    }
    rows = [(name, "none" if value is None else f"{value:.2f}") for name, value in values.items()]
    print_sheet(Sheet(("from real images to", "distance"), rows))


def print_probes(probed: slotkit.Probed) -> None:
    print(", ".join(f"{count:,} {split} images" for split, count in probed.images.items()))
    if probed.objects:
        print(", ".join(f"{count:,} {split} objects" for split, count in probed.objects.items()))
    splits = list(probed.images)[1:]
    rows = [
        (factor, measure, name, *(f"{scores[split][measure]:.3f}" for split in splits))
        for factor, probes in probed.scores.items()
        for measure in probes["constant"]["val"]
        for name, scores in probes.items()
    ]
    print_sheet(Sheet(("factor", "measure", "probe", *splits), rows))
