"""`Comparison`, which a metric is called with: one batch's predictions and true labels."""

import functools
from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor

from slotkit._utils.errors import SlotkitError
from slotkit.config.schema import EvalConfig
from slotkit.data.dataset import Dataset, Truth
from slotkit.data.loader import Batch
from slotkit.images.photos import as_floats
from slotkit.inference import LoadedModel
from slotkit.metrics import mask_scores
from slotkit.metrics.labels import to_labels
from slotkit.parts.records import Output, Tensors


class Comparison:
    """One batch's predictions and true labels. Each is computed when a metric first reads it.

    A metric returns a score for each image, NaN to skip it, in a dict by source. If lower is
    better, give the function the attribute `is_error = True`; if neither is, `is_ranked = False`.

    Attributes:
        dataset: The split that is being scored.
        indices: The batch's images in it.
        void: How void pixels count.
        labels: Predicted labels by source, `B H W`.
        output: The model's result. This and the next two are absent for masks from files.
        reconstruction: The inputs, redrawn from their slots alone.
        background_slots: 1 if the background needs a slot of its own, else 0.
    """

    labels: dict[str, Tensor]
    output: Output
    reconstruction: Tensor
    background_slots: int
    takes_images = True

    def __init__(self, dataset: Dataset, indices: Sequence[int], settings: EvalConfig) -> None:
        self.dataset, self.indices, self.void = dataset, indices, settings.void
        self._size = settings.mask_size
        self._tables: dict[str, dict[str, list[mask_scores.Overlaps]]] = {}

    @functools.cached_property
    def inputs(self) -> Tensor:
        """The images."""
        return as_floats(self.dataset.inputs(self.indices, [0] * len(self.indices)))

    @functools.cached_property
    def truth(self) -> Truth:
        """True labels, of the predicted ones' size."""
        return self.dataset.truth(self.indices, self._size)

    def overlaps(
        self, level: Literal["instances", "classes"]
    ) -> dict[str, list[mask_scores.Overlaps]]:
        """Each image's table of overlaps by source; nothing if the truth lacks that level."""
        if (truth := getattr(self.truth, level)) is None:
            return {}
        if level not in self._tables:
            if self.truth.void and self.void == "bench":
                raise SlotkitError(
                    "This data set has its own rules for overlaps and crowds, which are not those "
                    "of object-centric-bench. Choose another --void."
                )
            void = self.truth.void or self.void
            self._tables[level] = {
                source: mask_scores.overlaps(labels, truth, void)
                for source, labels in self.labels.items()
            }
        return self._tables[level]


class ModelComparison(Comparison):
    """A comparison whose predictions come from running a model."""

    def __init__(self, dataset: Dataset, indices: Sequence[int], loaded: LoadedModel, batch: Batch):
        super().__init__(dataset, indices, loaded.config.eval)
        self._model, self._refiner = loaded.model, loaded.refiner
        self.inputs, self._precomputed = batch.inputs, batch.for_model
        self.takes_images = loaded.model.target.takes_images
        self.background_slots = loaded.model.background_slots(dataset.has_background)

    @functools.cached_property
    def output(self) -> Output:  # type: ignore[override]
        return self._model(self.inputs, precomputed=self._precomputed)

    @functools.cached_property
    def labels(self) -> dict[str, Tensor]:  # type: ignore[override]
        # Each image runs alone: rounding depends on the batch, and would flip pixels at a tie.
        images = [self._labels_of(slice(row, row + 1)) for row in range(len(self.inputs))]
        return {source: torch.cat([image[source] for image in images]) for source in images[0]}

    def _labels_of(self, rows: slice) -> dict[str, Tensor]:
        inputs, refiner = self.inputs[rows], self._refiner
        precomputed = {name: values[rows] for name, values in self._precomputed.items()}
        if not (sources := self._model(inputs, precomputed=precomputed).masks):
            raise SlotkitError("This model has no masks to score. Change eval.metrics.")
        if refiner and not self.takes_images:
            raise SlotkitError(
                "This model's inputs are not images, so there are no edges to refine along."
            )
        size = self._label_size() if self.takes_images else None
        return {
            source: to_labels(refiner(inputs, masks) if refiner else masks, size or masks.shape[2:])
            for source, masks in sources.items()
        }

    def _label_size(self) -> tuple[int, int]:
        return self._size, self._size

    @functools.cached_property
    def reconstruction(self) -> Tensor:  # type: ignore[override]
        return self._model.reconstruct(self.output)


class LabelComparison(Comparison):
    """A comparison whose predictions are labels that are already made."""

    def __init__(
        self, dataset: Dataset, indices: Sequence[int], settings: EvalConfig, labels: Tensors
    ) -> None:
        super().__init__(dataset, indices, settings)
        self.labels = labels

    def __getattr__(self, name: str) -> None:
        if name in ("output", "reconstruction", "background_slots"):
            raise SlotkitError(
                "A metric needs a model, not only masks, and single images. Change eval.metrics."
            )
        raise AttributeError(name)
