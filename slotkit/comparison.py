"""What a metric is called with."""

import functools
from collections.abc import Sequence
from typing import Literal

from torch import Tensor

from slotkit import metrics
from slotkit.config import EvalConfig
from slotkit.data import Dataset, Truth
from slotkit.errors import SlotkitError
from slotkit.masks import to_labels
from slotkit.model import Model
from slotkit.parts import Refiner
from slotkit.records import Output


class Comparison:
    """One batch's predictions beside its truth, each made when a metric first asks for it.

    A metric returns a score for each image, NaN to skip it, in a dict by source.

    Attributes:
        output: The model's result.
        dataset: The split that is being scored.
        indices: The batch's images in it.
        void: How void pixels count.
        background_slots: 1 if the background needs a slot of its own, else 0.
    """

    def __init__(
        self,
        model: Model,
        output: Output,
        dataset: Dataset,
        indices: Sequence[int],
        settings: EvalConfig,
        refiner: Refiner | None,
    ) -> None:
        self.output, self.dataset, self.indices, self.void = output, dataset, indices, settings.void
        self._model, self._size, self._refiner = model, settings.mask_size, refiner
        self.background_slots = model.background_slots(dataset)
        self._tables: dict[str, dict[str, list[metrics.Overlaps]]] = {}

    @functools.cached_property
    def labels(self) -> dict[str, Tensor]:
        """Predicted labels by source, `B H W`."""
        inputs, refiner = self.output.features.inputs, self._refiner
        if not self.output.masks:
            raise SlotkitError("This model has no masks to score. Change eval.metrics.")
        if refiner and inputs.ndim != 4:
            raise SlotkitError("Point clouds have no edges to refine masks along.")
        size = (self._size, self._size) if inputs.ndim == 4 else (1, inputs.shape[1])
        return {
            source: to_labels(refiner(inputs, masks) if refiner else masks, size)
            for source, masks in self.output.masks.items()
        }

    @functools.cached_property
    def truth(self) -> Truth:
        """True labels of the same size."""
        return self.dataset.truth(self.indices, self._size)

    @functools.cached_property
    def reconstruction(self) -> Tensor:
        """The inputs, redrawn from their slots alone."""
        return self._model.reconstruct(self.output)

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
