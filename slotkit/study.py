"""Several runs side by side: a row for each config, with the spread over its seeds."""

import os
from collections import defaultdict
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import attrs
import numpy as np

from slotkit.config import Config
from slotkit.data import Dataset, scattered
from slotkit.errors import SlotkitError
from slotkit.evaluation import Report, score
from slotkit.identifiability import measures
from slotkit.inference import changes_of, open_subject
from slotkit.pictures import check_destination
from slotkit.recipes import Overrides
from slotkit.runs import Run
from slotkit.splits import open_dataset


@attrs.frozen(kw_only=True, eq=False)
class Row:
    """Runs whose configs differ only in their seeds.

    Attributes:
        name: What the names of their folders share.
        runs: The folders.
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


@attrs.frozen(kw_only=True, eq=False)
class Study:
    """The result of [`compare`][slotkit.compare].

    Attributes:
        images: How many were scored.
        split: The split that they are from.
        protocol: The rules that all scores were taken under.
        rows: In the order of their first runs.
    """

    images: int
    split: str
    protocol: dict[str, Any]
    rows: list[Row]

    def to_dict(self) -> dict[str, Any]:
        """What `slotkit compare --json` prints."""
        return attrs.asdict(self)


def compare(
    runs: Sequence[str | PathLike[str]],
    data: str | PathLike[str] | None = None,
    *,
    identifiability: bool = False,
    untrained: bool = False,
    plot: str | PathLike[str] | None = None,
    overrides: Overrides = (),
) -> Study:
    """Score runs on the same images, and put those that differ only in their seeds in one row.

    Args:
        runs: Their folders.
        data: The data set's folder; by default the one that they were trained on.
        identifiability: Also measure `smcc` and `r2` between a row's runs, `smcc_truth` and `sis`
            against the true factors (all on up to 2,000 images), and `contrast` and
            `relative_contrast` (on 8). If no two runs share a row, one more row pairs them all.
        untrained: Add a row for each config as it is before training.
        plot: A PNG file for SMCC against relative contrast.
        overrides: Changes to every run's config, such as `["eval.images=500"]`.
    """
    changes, path = changes_of(overrides, data), check_destination(plot) if plot else None
    configs = _configs([runs] if isinstance(runs, str | PathLike) else runs, changes)
    groups: dict[str, list[str]] = defaultdict(list)
    for run, config in configs.items():
        groups[attrs.evolve(config, seed=0, data=_unrooted(config)).to_toml()].append(run)
    if path and not (identifiability and len(groups) < len(configs)):
        raise SlotkitError("The plot needs --identifiability, and two seeds of one config.")

    rows, trained_slots = [], []
    for members in groups.values():
        dataset = open_dataset(configs[members[0]], configs[members[0]].eval.split)
        for is_trained in (True, False)[: 1 + untrained]:
            row = Row(name=_name(members) + ", untrained" * (not is_trained), runs=members)
            sources = [run if is_trained else configs[run] for run in members]
            report, slots = _fill(row, sources, changes, dataset, identifiability)
            rows.append(row)
            trained_slots += slots * is_trained
    if identifiability and len(groups) == len(configs) > 1:
        values, chance = measures.between_runs(trained_slots)
        rows.append(Row(name="between all", runs=list(configs), values=values, chance=chance))

    study = Study(images=len(report.ids), split=report.split, protocol=report.protocol, rows=rows)
    if path:
        from slotkit.plots import plot_identifiability  # matplotlib is slow to import

        plot_identifiability(study, path)
    return study


def _configs(runs: Sequence[str | PathLike[str]], changes: dict[str, Any]) -> dict[str, Config]:
    configs = {}
    for folder in {Run(run).folder.resolve(): run for run in runs}.values():
        if not Run(folder).exists():
            raise SlotkitError(f"{folder} is not a run.")
        configs[str(folder)] = Run(folder).config(changes)
    if not configs:
        raise SlotkitError("Give the folders of the runs to compare.")
    protocols = {run: _protocol(config) for run, config in configs.items()}
    first = next(iter(protocols))
    for run, protocol in protocols.items():
        for key in (key for key in protocol if protocol[key] != protocols[first][key]):
            raise SlotkitError(
                f"{first} and {run} are not scored alike: {key} is {protocols[first][key]!r} and "
                f"{protocol[key]!r}. Set it for all, as KEY=VALUE."
            )
    return configs


def _unrooted(config: Config) -> dict[str, Any]:
    return {key: value for key, value in config.data.items() if key != "root"}


def _protocol(config: Config) -> dict[str, Any]:
    keys = ("split", "images", "void", "mask_size", "refine")
    protocol = {f"eval.{key}": getattr(config.eval, key) for key in keys}
    return protocol | {"data": config.data, "refiner": config.eval.refine and config.refiner}


def _name(runs: list[str]) -> str:
    if len(runs) == 1:
        return runs[0]
    shared = os.path.commonprefix([str(Path(run)) for run in runs])  # noqa: RUF071
    shared = shared.rstrip("0123456789").removesuffix("=").removesuffix("seed")
    return shared.rstrip(f"-_.,{os.sep}") or runs[0]


def _fill(
    row: Row, sources: list[Any], changes: dict[str, Any], dataset: Dataset, identifiability: bool
) -> tuple[Report, list[measures.Sets]]:
    """Measure one row, a model at a time. It gives the last report, and every run's slots."""
    slots = []
    for source in sources:
        subject = open_subject(source, changes)
        report = score(subject.model, subject.config, dataset)
        found = {f"{s}.{m}": value for s, by in report.scores.items() for m, value in by.items()}
        if identifiability:
            scored = dataset.subset(subject.config.eval.images)
            indices = scored[scattered(len(scored), measures.MAX_IMAGES)].tolist()
            slots.append(measures.slots_of(subject, dataset, indices))
            found |= measures.contrast_of(subject, dataset)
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
