"""The tables that the command line prints."""

from collections.abc import Mapping

from rich.console import Console
from rich.table import Table

import slotkit
from slotkit.registry import KINDS, installed

stdout = Console(markup=False, highlight=False, emoji=False)


def print_parts() -> None:
    table = Table("kind", "name", "package", "", box=None, pad_edge=False)
    for column in table.columns[:3]:
        column.no_wrap = True
    for kind in KINDS:
        for entry in installed().of_kind(kind):
            table.add_row(kind, entry.name, entry.package, entry.summary)
    stdout.print(table)


def print_scores(reports: Mapping[str, "slotkit.Report"]) -> None:
    first = next(iter(reports.values()))
    skipped = f" ({first.skipped} skipped: no object)" if first.skipped else ""
    print(f"{len(first.ids):,} {first.split} images{skipped}; {_protocol(first)}95% intervals")
    table = Table("source", "metric", *reports, box=None)
    summaries = [(report.scores, report.intervals) for report in reports.values()]
    for source, names in first.per_image.items():
        for name in names:
            cells = [
                "{:.3f} [{:.3f}, {:.3f}]".format(scores[source][name], *intervals[source][name])
                for scores, intervals in summaries
            ]
            table.add_row(source, name, *cells)
    stdout.print(table)


def _protocol(report: "slotkit.Report") -> str:
    text = f"held out: {rule}; " if (rule := report.protocol.get("hold_out")) else ""
    if report.per_image["attention"] or report.per_image["decoder"]:
        void, size, refiner = (report.protocol[key] for key in ("void", "mask_size", "refine"))
        refined = f"refined by {refiner['name']}" if refiner else "unrefined"
        text += f"void {void}, masks of {size} px, {refined}; "
    return text


def print_probes(probed: "slotkit.Probed") -> None:
    print(", ".join(f"{count:,} {split} images" for split, count in probed.images.items()))
    splits = list(probed.images)[1:]
    table = Table("factor", "measure", "probe", *splits, box=None)
    for factor, probes in probed.scores.items():
        for measure in probes["constant"]["val"]:
            for name, scores in probes.items():
                table.add_row(factor, measure, name, *(f"{scores[s][measure]:.3f}" for s in splits))
    stdout.print(table)
