"""`compare`: scoring several runs by one protocol, with a row for each config."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from slotkit._utils.errors import SlotkitError
from slotkit._utils.processes import process_group
from slotkit.analysis import identifiability as measures
from slotkit.config.merging import Overrides, changes_of
from slotkit.config.schema import Config, flattened
from slotkit.data.dataset import Dataset, scattered
from slotkit.data.splits import open_dataset
from slotkit.evaluation.report import Report
from slotkit.evaluation.score_model import record, score_model, warn_of_collapse
from slotkit.experiments.published import read_published, under_our_measures
from slotkit.experiments.seed_groups import renamed, rows_of
from slotkit.experiments.tables import Row, Study
from slotkit.inference import open_model
from slotkit.loading import locate
from slotkit.pictures import check_figure
from slotkit.registry import is_recipe
from slotkit.runs import hub
from slotkit.runs.folder import Run, runs_in
from slotkit.segmentation.folders import Paths


def compare(
    runs: Paths,
    data: str | PathLike[str] | None = None,
    *,
    identifiability: bool = False,
    untrained: bool = False,
    curves: str | PathLike[str] | None = None,
    plot: str | PathLike[str] | None = None,
    names: Mapping[str, str] | None = None,
    published: str | PathLike[str] | None = None,
    overrides: Overrides = (),
) -> Study:
    """Score runs on the same images, and put those that differ only in their seeds in one row.

    An unfinished run gets a row of its own. Runs that would be scored differently are refused.

    Args:
        runs: Runs, folders of runs as [`sweep`][slotkit.sweep] leaves them, or recipes.
        data: The data set's folder; by default the one that they were trained on.
        identifiability: Also measure `smcc` and `r2` between a row's runs, `smcc_truth` and `sis`
            against the true factors (all on up to 2,000 images), and `contrast` and
            `relative_contrast` (on 8). If no two runs share a row, one more row pairs them all.
        untrained: Add a row for each config as it is before training.
        curves: A PNG, PDF or SVG file for each row's loss, and any scores taken in training.
        plot: Such a file for SMCC against relative contrast.
        names: New names for rows, by their present name or by one of their runs.
        published: A CSV file of rows to add, with the column `name` and one for each metric.
        overrides: Changes to every run's config, such as `["eval.images=500"]`.
    """
    changes = changes_of(overrides, data)
    curves_file, plot_file = (check_figure(path) if path else None for path in (curves, plot))
    others = read_published(Path(published).expanduser()) if published else []
    located = locate_all(runs, changes)
    configs = {source: config for source, (config, _) in located.items()}
    require_one_protocol(configs)
    groups = renamed(rows_of(located), names or {})
    if plot and not (identifiability and len(groups) < len(configs)):
        raise SlotkitError(
            "The plot needs --identifiability, and two seeds of one config. For learning curves, "
            "give --curves."
        )

    rows, trained_slots, precision = [], [], "float32"
    for name, members in groups.items():
        dataset = open_dataset(configs[members[0]], configs[members[0]].eval.split)
        for is_trained in (True, False)[: 1 + (untrained and located[members[0]][1] is not None)]:
            row = Row(name=name + ", untrained" * (not is_trained), runs=members)
            sources = [run if is_trained else configs[run] for run in members]
            report, slots = _measure_row(row, sources, changes, dataset, identifiability)
            rows.append(row)
            precision = precision if report.precision == "float32" else str(report.precision)
            trained_slots += slots * is_trained
    if identifiability and len(groups) == len(configs) > 1:
        values, chance = measures.between_runs(trained_slots)
        rows.append(Row(name="between all", runs=list(configs), values=values, chance=chance))

    measured = {measure: None for row in rows for measure in row.values}
    rows += [under_our_measures(row, measured) for row in others]

    facts = {key: getattr(report, key) for key in ("data", "split", "protocol")}
    study = Study(
        images=len(report.ids),
        rows=rows,
        precision=precision,
        unreadable=dict(report.unreadable),
        **facts,
    )
    if process_group().is_main and (curves_file or plot_file):
        from slotkit.experiments import plots  # matplotlib is slow to import

        if plot_file:
            plots.plot_identifiability(study, plot_file)
        if curves_file:
            logs = {
                name: [run.read_log() for source in members if (run := located[source][1])]
                for name, members in groups.items()
            }
            plots.plot_curves(logs, curves_file)
    return study


def locate_all(runs: Paths, changes: Overrides) -> dict[str, tuple[Config, Run | None]]:
    """Each run or recipe once, with a folder of runs replaced by the runs in it."""
    found: dict[Any, str] = {}
    for source in [runs] if isinstance(runs, str | PathLike) else runs:
        folder = Run(source).folder
        if inside := [folder] if Run(source).exists() else runs_in(folder):
            found |= {run.resolve(): str(run) for run in inside}
        elif is_recipe(source) or hub.is_repository(source) or folder.is_file():
            found[source] = str(source)
        else:
            raise SlotkitError(f"{source} is not a run, a folder of runs or a recipe.")
    if not found:
        raise SlotkitError("Give the folders of the runs to compare.")
    return {source: locate(source, changes) for source in found.values()}


def require_one_protocol(configs: dict[str, Config]) -> None:
    (first, wanted), *others = ((run, _protocol(config)) for run, config in configs.items())
    for run, protocol in others:
        for key in wanted | protocol:
            if protocol.get(key) != wanted.get(key):
                remedy = "--data DIR" if key == "data.root" else "KEY=VALUE"
                raise SlotkitError(
                    f"{first} and {run} are not scored alike: {key} is {wanted.get(key)!r} and "
                    f"{protocol.get(key)!r}. Set it for all, as {remedy}."
                )


def _protocol(config: Config) -> dict[str, Any]:
    table = config.to_table()
    keys = ("split", "images", "void", "mask_size", "refine", "whole", "tracks", "precision")
    refiner = table["refiner"] if config.eval.refine else {}
    settings = {key: table["eval"][key] for key in keys}
    return flattened({"eval": settings, "data": table["data"], "refiner": refiner})


def _measure_row(
    row: Row, sources: list[Any], changes: dict[str, Any], dataset: Dataset, identifiability: bool
) -> tuple[Report, list[measures.Sets]]:
    """Add each model's measures to `row`. Return the last report, and every model's slots."""
    slots = []
    for source in sources:
        loaded = open_model(source, changes)
        report = score_model(loaded, dataset)
        if loaded.step != 0:
            warn_of_collapse(loaded, dataset)
        record(loaded, report, changes)
        found = flattened(report.scores)
        if identifiability:
            scored = dataset.scored_subset(loaded.config.eval.images)
            indices = scored[scattered(len(scored), measures.MAX_IMAGES)].tolist()
            slots.append(measures.slots_of(loaded, dataset, indices))
            found |= measures.contrast_of(loaded, dataset)
        for measure, value in found.items():
            row.values.setdefault(measure, []).append(value)
    if identifiability:
        results = [measures.between_runs(slots)]
        if objects := measures.objects_of(dataset, indices):
            results.append(measures.against_truth(slots, objects))
        for values, chance in results:
            row.values.update(values)
            row.chance.update(chance)
    return report, slots
