"""The tables that the command line prints."""

from collections.abc import Mapping
from typing import Any

from rich.console import Console
from rich.table import Table

import slotkit
from slotkit.registry import KINDS, installed

_MASKS = ("attention", "decoder")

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
    protocol = _protocol(first.protocol, any(map(first.per_image.get, _MASKS)))
    skipped = f" ({first.skipped} skipped: no object)" if first.skipped else ""
    print(f"{len(first.ids):,} {first.split} images{skipped}; {protocol}95% intervals")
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


def _protocol(protocol: Mapping[str, Any], has_masks: bool) -> str:
    text = f"held out: {rule}; " if (rule := protocol.get("hold_out")) else ""
    if has_masks:
        void, size, refiner = (protocol[key] for key in ("void", "mask_size", "refine"))
        refined = f"refined by {refiner['name']}" if refiner else "unrefined"
        text += f"void {void}, masks of {size} px, {refined}; "
    return text


def print_study(study: "slotkit.Study") -> None:
    has_masks = any(name.startswith(_MASKS) for row in study.rows for name in row.values)
    protocol = _protocol(study.protocol, has_masks)
    print(f"{study.images:,} {study.split} images; {protocol}± one standard deviation")
    table = Table("runs", "measure", "mean", "of", "chance", box=None)
    table.columns[0].overflow = "fold"
    for row in study.rows:
        for number, (measure, values) in enumerate(row.values.items()):
            mean, spread = row.summary(measure)
            table.add_row(
                "" if number else row.name,
                measure,
                f"{mean:.3f}" + ("" if spread is None else f" ± {spread:.3f}"),
                str(len(values)),
                f"{row.chance[measure]:.3f}" if measure in row.chance else "",
            )
    stdout.print(table)


def print_distances(distances: "slotkit.Distances") -> None:
    print(f"{distances.images:,} images on each side; features from {distances.network}")
    table = Table("from real images to", "distance", box=None)
    for name, value in {
        "reconstructions (RFID)": distances.rfid,
        "composed scenes (CFID)": distances.cfid,
        "training images": distances.floor,
    }.items():
        table.add_row(name, "none" if value is None else f"{value:.2f}")
    stdout.print(table)


def print_probes(probed: "slotkit.Probed") -> None:
    print(", ".join(f"{count:,} {split} images" for split, count in probed.images.items()))
    splits = list(probed.images)[1:]
    table = Table("factor", "measure", "probe", *splits, box=None)
    for factor, probes in probed.scores.items():
        for measure in probes["constant"]["val"]:
            for name, scores in probes.items():
                table.add_row(factor, measure, name, *(f"{scores[s][measure]:.3f}" for s in splits))
    stdout.print(table)
