"""`WholeImages`: a data set's images with nothing cropped off, for `eval.whole`."""

from collections.abc import Sequence
from pathlib import Path

import attrs
import numpy as np
from torch import Tensor

from slotkit import images
from slotkit.crops import resized_for_crop, stretch_labels
from slotkit.data.dataset import Dataset, Truth
from slotkit.data.splits import Selection
from slotkit.evaluation.comparison import ModelComparison
from slotkit.pipeline import Pipeline
from slotkit.segmentation.segmenter import input_size, resized, within

_WIDEST_ASPECT = 8  # the labels of a wider panorama get a smaller short side


class WholeImages(Selection):
    """Inputs are resized as by `segment`, and keep their shapes, so a batch holds one image."""

    def __init__(self, dataset: Dataset, model: Pipeline) -> None:
        super().__init__(dataset, np.arange(len(dataset)), dataset.held_out)
        self._model = model
        self.origin += f" whole {input_size(model, (2, 3))} {model.encoder.size_step}"

    def scored_subset(self, count: int) -> np.ndarray:
        return self._whole.scored_subset(count)

    def inputs(self, indices: Sequence[int], views: Sequence[int]) -> Tensor:
        (index,) = indices
        whole, least = self.whole(index), 2 * self._model.config.model.image_size
        is_file = isinstance(whole, Path)
        photo = images.open_photo(whole, least) if is_file else images.from_memory(whole)  # type: ignore[arg-type]
        size = input_size(self._model, self._whole.size(index) or photo.size[::-1])
        return resized(photo, size)[None]

    def truth(self, indices: Sequence[int], size: int) -> Truth:
        (index,) = indices
        truth = self.whole_truth(index)
        shape = self.label_size(index, size)
        instances, classes = (
            None if labels is None else stretch_labels(labels, shape)
            for labels in (truth.instances, truth.classes)
        )
        return attrs.evolve(truth, instances=instances, classes=classes)

    def label_size(self, index: int, size: int) -> tuple[int, int]:
        """The image's shape, with a short side of `size`."""
        shape = resized_for_crop(self._whole.size(index) or (1, 1), size)
        return within(shape, _WIDEST_ASPECT * size**2)

    def size(self, index: int) -> None:
        return None  # view 0 is no crop


class WholeComparison(ModelComparison):
    """A comparison of one whole image, whose labels keep its shape."""

    dataset: WholeImages

    def _label_size(self) -> tuple[int, int]:
        return self.dataset.label_size(self.indices[0], self._size)
