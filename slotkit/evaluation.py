"""Scoring a model on a data set."""

import functools
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import attrs
import numpy as np

from slotkit import metrics, options
from slotkit.cache import Batch
from slotkit.comparison import Comparison
from slotkit.config import Config, Source, Void
from slotkit.data import Dataset
from slotkit.errors import SlotkitError
from slotkit.hardware import choose_precision
from slotkit.inference import batches, changes_of, one_batch, open_subject
from slotkit.masks import build_refiner
from slotkit.model import Model
from slotkit.pictures import check_destination, pair_sheet, save_picture, slot_sheet
from slotkit.recipes import Overrides
from slotkit.registry import installed
from slotkit.splits import open_dataset

_PICTURED_PAIRS, _PICTURED_ROWS = 24, 8


@attrs.frozen(kw_only=True, eq=False)
class Report:
    """The result of [`evaluate`][slotkit.evaluate].

    Attributes:
        ids: The images.
        split: The split that they are from.
        protocol: The rules that the scores were taken under.
        precision: The frozen encoder's precision. The other parts run in float32.
        per_image: Each image's score, by source and metric; NaN where it was skipped.
    """

    ids: list[str]
    split: str
    protocol: dict[str, Any]
    precision: str
    per_image: dict[str, dict[str, np.ndarray]]

    @property
    def scores(self) -> dict[str, dict[str, float]]:
        """Means by source and metric, as in `scores["attention"]["mbo_i"]`."""
        return self._each(lambda values: float(np.nanmean(values)))

    @functools.cached_property
    def intervals(self) -> dict[str, dict[str, tuple[float, float]]]:
        """The 95% bootstrap interval of each mean."""
        return self._each(metrics.bootstrap_interval)

    @property
    def skipped(self) -> int:
        """How many images were left out of a score, for having no object."""
        columns = [values for source in self.per_image.values() for values in source.values()]
        return int(np.isnan(columns).any(axis=0).sum())

    def _each(self, summary: Callable[[np.ndarray], Any]) -> dict[str, dict[str, Any]]:
        return {
            source: {name: summary(values) for name, values in columns.items()}
            for source, columns in self.per_image.items()
        }

    def to_dict(self) -> dict[str, Any]:
        """What `slotkit eval --json` prints."""
        return {
            "images": len(self.ids),
            "skipped": self.skipped,
            "split": self.split,
            "protocol": self.protocol,
            "precision": self.precision,
            "scores": self.scores,
            "intervals": self.intervals,
        }


def evaluate(
    source: Source | Model,
    data: str | PathLike[str] | None = None,
    *,
    split: str | None = None,
    void: Void | None = None,
    refine: bool | None = None,
    picture: str | PathLike[str] | None = None,
    overrides: Overrides = (),
) -> Report:
    """Score a model by its config's metrics. A run's scores are also added to its log.

    Args:
        source: A run, a model, or a recipe, which is scored untrained.
        data: The data set's folder; by default the one that the run was trained on.
        split: `eval.split`, by default `"val"`.
        void: `eval.void`, by default `"ignore"`.
        refine: `eval.refine`: refine the masks before scoring. By default they are not.
        picture: A PNG file for a sample of the split: inputs above their reconstructions where
            those are scored, and otherwise their masks.
        overrides: Other changes to the config, such as `["model.num_slots=4"]`.
    """
    named = {"eval.split": split, "eval.void": void, "eval.refine": refine}
    changes = changes_of(overrides, data, named)
    path = None if picture is None else check_destination(picture)
    subject = open_subject(source, changes)
    model, config = subject.model, subject.config
    dataset = open_dataset(config, config.eval.split)
    try_scoring(model, config, dataset)  # fails now, not after the encoder has run
    report = score(model, config, dataset)
    if subject.run is not None and subject.step is not None:
        subject.run.log(subject.step, overrides=options.storable(changes), **report.to_dict())
    if path is not None:
        _draw(model, config, dataset, path, pairs="reconstruction" in report.per_image)
    return report


def try_scoring(model: Model, config: Config, dataset: Dataset) -> None:
    _columns(model, config, dataset, [([0], one_batch(model, config, dataset, [0]))])


def score(model: Model, config: Config, dataset: Dataset) -> Report:
    settings, indices = config.eval, dataset.subset(config.eval.images).tolist()
    columns = _columns(model, config, dataset, batches(model, config, dataset, indices, "Scoring"))
    if any(np.isnan(values).all() for source in columns.values() for values in source.values()):
        raise SlotkitError(f"No image in '{settings.split}' has an object: nothing to score.")
    protocol = {
        "void": settings.void,
        "mask_size": settings.mask_size,
        "refine": settings.refine and options.storable(config.refiner),
    }
    return Report(
        ids=[dataset.ids[index] for index in indices],
        split=settings.split,
        protocol=protocol | ({"hold_out": dataset.held_out} if dataset.held_out else {}),
        precision=choose_precision(settings.precision, model.device),
        per_image={
            source: {name: np.array(values) for name, values in by_name.items()}
            for source, by_name in columns.items()
        },
    )


def _columns(
    model: Model, config: Config, dataset: Dataset, feed: Iterable[tuple[Sequence[int], Batch]]
) -> dict[str, dict[str, list[float]]]:
    functions = {name: installed().find("metric", name).load() for name in config.eval.metrics}
    refiner = build_refiner(config).to(model.device) if config.eval.refine else None
    columns: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    columns.update(attention=defaultdict(list), decoder=defaultdict(list))
    with model.evaluating():
        for indices, batch in feed:
            output = model(batch.inputs, precomputed=batch.precomputed["encoder"])
            comparison = Comparison(model, output, dataset, indices, config.eval, refiner)
            for name, function in functions.items():
                for source, values in function(comparison).items():
                    columns[source][name] += map(float, values)
    return columns


def _draw(model: Model, config: Config, dataset: Dataset, path: Path, pairs: bool) -> None:
    shown = dataset.subset(_PICTURED_PAIRS if pairs else _PICTURED_ROWS).tolist()
    batch = one_batch(model, config, dataset, shown)
    with model.evaluating():
        output = model(batch.inputs, precomputed=batch.precomputed["encoder"])
        pairs = pairs and batch.inputs.ndim == 4
        sheet = (
            pair_sheet(batch.inputs, model.reconstruct(output))
            if pairs
            else slot_sheet(model, output)
        )
    save_picture(sheet, path)
