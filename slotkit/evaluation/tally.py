"""Running the metrics over a split to build a `Report`, and writing its HTML and CSV files."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from os import PathLike
from typing import Any

import numpy as np

from slotkit import options
from slotkit._utils.errors import SlotkitError
from slotkit._utils.files import check_destination, starts_with, write_atomically
from slotkit._utils.processes import process_group
from slotkit.config.schema import Config
from slotkit.data.dataset import Dataset, scattered
from slotkit.evaluation import html_report
from slotkit.evaluation.clips import ClipComparison, kind_of_tracks
from slotkit.evaluation.comparison import Comparison
from slotkit.evaluation.report import CSV_START, Report
from slotkit.registry import installed

Compare = Callable[[Sequence[int], str], Iterator[Comparison]]
"""Yields the comparisons of some images in batches, with a label for the progress bar."""
Columns = dict[tuple[str, str], list[float]]

_OBJECTS = ("", "objects")  # the column that counts each clip's objects


def scored_rows(config: Config, dataset: Dataset) -> np.ndarray:
    """The numbers of the images that are scored; or for video, of the clips."""
    if dataset.clips:
        return scattered(len(dataset.clips), config.eval.images)
    return dataset.scored_subset(config.eval.images)


def metrics_of(config: Config, dataset: Dataset) -> dict[str, Any]:
    """The config's metrics by name. If it has none for clips, video gets the usual ones instead."""
    functions = {name: installed().find("metric", name).load() for name in config.eval.metrics}
    for_clips = [name for name, x in functions.items() if getattr(x, "is_for_clips", False)]
    if for_clips and not dataset.clips:
        raise SlotkitError(f"The metric '{for_clips[0]}' needs video. Change eval.metrics.")
    if dataset.clips and not for_clips:
        return {
            x: installed().find("metric", x).load() for x in installed().defaults["clip_metrics"]
        }
    return functions


def columns_of(functions: dict[str, Any], comparisons: Iterable[Comparison]) -> Columns:
    """Each image's or clip's score, by source and metric."""
    columns: Columns = defaultdict(list)
    for comparison in comparisons:
        is_clip = isinstance(comparison, ClipComparison)
        for name, function in functions.items():
            count = 1 if getattr(function, "is_for_clips", False) else len(comparison.indices)
            for source, values in function(comparison).items():
                if len(values) != count:
                    raise SlotkitError(f"The metric '{name}' must give a score for each image.")
                columns[source, name] += [_mean(values)] if is_clip else map(float, values)
        if not columns:
            raise SlotkitError("This data set lacks the labels that eval.metrics need.")
        if isinstance(comparison, ClipComparison):
            table = next(iter(comparison.clip_overlaps.values()))
            columns[_OBJECTS].append(len(table.objects) - table.has_background)
    return dict(columns)


def _mean(values: Sequence[float]) -> float:
    return np.nan if np.isnan(values).all() else float(np.nanmean(values))


def tally(
    config: Config,
    dataset: Dataset,
    compare: Compare,
    precision: str | None,
    sources: Sequence[str],
) -> Report:
    """Score the split, divided among the processes.

    The report lists `sources` first, even those that have no scores.
    """
    settings, indices = config.eval, scored_rows(config, dataset).tolist()
    split, functions = dataset.split_name or settings.split, metrics_of(config, dataset)
    shares = process_group().each(
        lambda: columns_of(functions, compare(process_group().share(indices), "Scoring"))
    )
    per_image: dict[str, dict[str, np.ndarray]] = {source: {} for source in sources}
    for source, name in shares[-1]:  # the last share is never empty
        values = np.concatenate([share.get((source, name), []) for share in shares])
        if np.isnan(values).all():
            raise SlotkitError(f"No image in '{split}' has an object: nothing to score.")
        per_image.setdefault(source, {})[name] = values
    protocol: dict[str, Any] = {
        "void": settings.void,
        "mask_size": settings.mask_size,
        "refine": settings.refine and options.storable(config.refiner),
    }
    objects = per_image.pop(_OBJECTS[0], {}).get(_OBJECTS[1])
    by_object = [name for name, x in functions.items() if getattr(x, "is_by_object", False)]
    if dataset.clips:
        protocol["tracks"] = kind_of_tracks(config) if precision else "given"
        protocol["mask_size"] = settings.mask_size if dataset.size(0) is None else None
    elif dataset.size(indices[0]) is not None:
        protocol["crop"] = "none" if settings.whole else "centre"
    names = list(dataset.clips) or dataset.ids
    return Report(
        ids=[names[index] for index in indices],
        data=config.data["name"],
        split=split,
        protocol=protocol | ({"hold_out": dataset.held_out} if dataset.held_out else {}),
        precision=precision,
        per_image=per_image,
        weights={} if objects is None else dict.fromkeys(by_object, objects),
        unreadable=dataset.unreadable,
    )


class Outputs:
    """The paths of a report's HTML page and CSV file, checked before any work is done."""

    def __init__(self, page: str | PathLike[str] | None, csv: str | PathLike[str] | None) -> None:
        is_our_page, is_our_csv = starts_with(html_report.START), starts_with(CSV_START)
        self.page = check_destination(page, ".html", is_our_page) if page else None
        self.csv = check_destination(csv, ".csv", is_our_csv) if csv else None

    def write(
        self, report: Report, title: str, config: Config, dataset: Dataset, compare: Compare
    ) -> None:
        if self.csv:
            write_atomically(self.csv, report.to_csv().encode())
        if self.page:
            indices = scored_rows(config, dataset)
            html_report.write(
                self.page, title, report, lambda rows: compare(indices[rows].tolist(), "Drawing")
            )
