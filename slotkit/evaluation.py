"""Scoring a model on a data set."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from os import PathLike
from typing import Any, Literal

import attrs
import numpy as np
from torch import Tensor

from slotkit import metrics, options, weights
from slotkit.cache import Feeder
from slotkit.config import Config, Source, Void, read_config
from slotkit.console import progress, say
from slotkit.data import Dataset, Truth, open_dataset
from slotkit.errors import SlotkitError
from slotkit.hardware import best_device, choose_precision
from slotkit.masks import build_refiner, to_labels
from slotkit.model import Model
from slotkit.order import Order
from slotkit.recipes import Overrides, parse_overrides
from slotkit.records import Output, Tensors
from slotkit.registry import installed
from slotkit.saving import instantiate, locate


@attrs.define(eq=False)
class Comparison:
    """One batch's predictions beside its truth: what a registered metric is called with.

    A metric returns a score for each image, NaN to skip it, in a dict by source.

    Attributes:
        output: The model's result.
        labels: Predicted labels by source, `B H W`.
        truth: True labels of the same size.
        void: How void pixels count.
    """

    output: Output
    labels: dict[str, Tensor]
    truth: Truth
    void: Void
    _tables: dict[str, Any] = attrs.field(init=False, factory=dict)

    def overlaps(self, level: Literal["instances", "classes"]) -> dict[str, list[metrics.Overlaps]]:
        """Each image's table of overlaps by source, counted once for all metrics."""
        if level not in self._tables:
            truth = getattr(self.truth, level)
            if truth is None:
                raise SlotkitError(f"This data set has no {level}. Change eval.metrics.")
            self._tables[level] = {
                source: metrics.overlaps(labels, truth, self.void)
                for source, labels in self.labels.items()
            }
        return self._tables[level]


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

    @property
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
    overrides: Overrides = (),
) -> Report:
    """Score a model's masks. A run's scores are also added to its log.

    Args:
        source: A run, a model, or a recipe, which is scored untrained.
        data: The data set's folder; by default the one that the run was trained on.
        split: `eval.split`, by default `"val"`.
        void: `eval.void`, by default `"ignore"`.
        refine: `eval.refine`: refine the masks before scoring. By default they are not.
        overrides: Other changes to the config, such as `["model.num_slots=4"]`.
    """
    named = {"data.root": data, "eval.split": split, "eval.void": void, "eval.refine": refine}
    changes = parse_overrides(overrides) | {k: v for k, v in named.items() if v is not None}
    if isinstance(source, Model):
        source.require_float32()
        config = read_config(source.config, changes)
        if (config.model, config.seed) != (source.config.model, source.config.seed):
            raise SlotkitError("Overrides cannot change a built model. Pass them to slotkit.load.")
        return score(source, config, open_dataset(config, config.eval.split))

    config, run = locate(source, changes)
    dataset = open_dataset(config, config.eval.split)
    dataset.truth([0], config.eval.mask_size)  # fails now, not after the encoder has run
    step = (weights.step_of(run.weights_file) if run else 0) if config.train.steps else None
    if step is not None and step < config.train.steps:
        say(f"Scoring weights that have had {step:,} of {config.train.steps:,} training steps.")
    model = instantiate(config, run).to(best_device())
    if run is None:
        model.encoder.fit(_fitting_batches(model, config))
    report = score(model, config, dataset)
    if run is not None and step is not None:
        run.log(step, overrides=options.storable(changes), **report.to_dict())
    return report


def _fitting_batches(model: Model, config: Config) -> Iterator[Tensors]:
    """What training would fit the encoder on. The images are opened only if it asks for them."""
    dataset = open_dataset(config, None)
    precision = choose_precision(config.train.precision, model.device)
    order = Order(dataset.subset(config.train.images), config.train, config.seed)
    feeder = Feeder(dataset, {"encoder": model.encoder}, precision, model.device, keep=True)
    yield from feeder.stream("encoder", order.fitting_batches())


def score(model: Model, config: Config, dataset: Dataset) -> Report:
    settings, device = config.eval, model.device
    precision = choose_precision(settings.precision, device)
    functions = {name: installed().find("metric", name).load() for name in settings.metrics}
    indices = dataset.subset(settings.images).tolist()
    feeder = Feeder(dataset, {"encoder": model.encoder}, precision, device, keep=True)
    size = (settings.mask_size, settings.mask_size)
    refiner = build_refiner(config).to(device) if settings.refine else None

    columns: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    columns.update(attention=defaultdict(list), decoder=defaultdict(list))
    feeder.fill((index, 0) for index in indices)
    with model.evaluating(), progress("Scoring", len(indices)) as advance:
        for start in range(0, len(indices), settings.batch_size):
            chunk = indices[start : start + settings.batch_size]
            batch = feeder([(index, 0) for index in chunk])
            output = model(batch.inputs, precomputed=batch.precomputed["encoder"])
            labels = {
                source: to_labels(refiner(batch.inputs, masks) if refiner else masks, size)
                for source, masks in output.masks.items()
            }
            truth = dataset.truth(chunk, settings.mask_size)
            comparison = Comparison(output, labels, truth, settings.void)
            for name, function in functions.items():
                for source, values in function(comparison).items():
                    columns[source][name] += map(float, values)
            advance(len(chunk))

    if any(np.isnan(values).all() for source in columns.values() for values in source.values()):
        raise SlotkitError(f"No image in '{settings.split}' has an object: nothing to score.")
    return Report(
        ids=[dataset.ids[index] for index in indices],
        split=settings.split,
        protocol={
            "void": settings.void,
            "mask_size": settings.mask_size,
            "refine": settings.refine and options.storable(config.refiner),
        },
        precision=precision,
        per_image={
            source: {name: np.array(values) for name, values in by_name.items()}
            for source, by_name in columns.items()
        },
    )
