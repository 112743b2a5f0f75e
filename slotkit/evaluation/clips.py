"""`ClipComparison`, and running a model through a clip for the labels of its tracks."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from slotkit._utils.errors import SlotkitError
from slotkit.config.schema import Config, EvalConfig
from slotkit.data.dataset import Dataset, Truth
from slotkit.data.loader import Batch
from slotkit.evaluation.comparison import LabelComparison
from slotkit.inference import LoadedModel
from slotkit.metrics import VOID, Overlaps, j_and_f, to_labels
from slotkit.tracking.tracker import Tracker


class ClipComparison(LabelComparison):
    """A [`Comparison`][slotkit.Comparison] whose images are the whole frames of one clip.

    In its `labels`, 0 is background and each track has a label of its own. A metric with the
    attribute `is_for_clips = True` returns one score, and any other's scores are averaged over the
    frames. With `is_by_object = True`, a clip weighs as much as it has objects.
    """

    @functools.cached_property
    def truth(self) -> Truth:
        if self.dataset.size(self.indices[0]) is None:
            return self.dataset.truth(self.indices, self._size)
        frames: list[Any] = [self.dataset.whole_truth(index).instances for index in self.indices]
        shape = next(iter(self.labels.values())).shape[1:]
        for index, frame in zip(self.indices, frames, strict=True):
            if frame.shape[1:] != shape:
                raise SlotkitError(f"The true mask of {self.dataset.ids[index]} has another size.")
        return Truth(instances=torch.cat([_compact(frame) for frame in frames]))

    @functools.cached_property
    def clip_overlaps(self) -> dict[str, Overlaps]:
        """The table of overlaps by source, with all frames as one image."""
        truth = self._instances()
        return {
            name: Overlaps.count(x.numpy(), truth, self.void) for name, x in self.labels.items()
        }

    @functools.cached_property
    def j_and_f(self) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        """Each true object's J and F, by source."""
        truth = self._instances()
        truth = truth * (truth != VOID) if self.void == "background" else truth
        return {source: j_and_f(labels.numpy(), truth) for source, labels in self.labels.items()}

    def _instances(self) -> np.ndarray:
        if self.truth.instances is None:
            raise SlotkitError("This data set has no masks of instances to score tracks against.")
        return self.truth.instances.numpy()


def _compact(labels: Tensor) -> Tensor:
    return labels.byte() if labels.max() <= VOID else labels


def frame_size(dataset: Dataset, frames: Sequence[int], settings: EvalConfig) -> tuple[int, int]:
    """The size at which a clip is scored: its frames' own, unless they are generated or square."""
    return dataset.size(frames[0]) or (settings.mask_size, settings.mask_size)


def kind_of_tracks(config: Config) -> str:
    """By default, a model with a decoder is scored by its slots, as in the papers."""
    if config.eval.tracks != "auto":
        return config.eval.tracks
    return "slots" if config.model.decoder else "objects"


def tracked_labels(
    loaded: LoadedModel, frames: Iterator[Batch], size: tuple[int, int]
) -> dict[str, Tensor]:
    """One clip's `T H W` labels by source. Call it within `model.evaluating`."""
    model, config = loaded.model, loaded.config
    if kind_of_tracks(config) == "objects":
        tracker = Tracker(model, None, config.eval.refine, config)
        found = [tracker.from_inputs(x.inputs, x.for_model, size).id_labels for x in frames]
        return {"attention" if model.grouper.has_masks else "decoder": torch.stack(found)}

    previous, by_source = None, dict[str, list[Tensor]]()
    for frame in frames:
        output = model(frame.inputs, precomputed=frame.for_model, previous=previous)
        previous, count = (output.features, output.grouping), output.slots.shape[1]
        for source, masks in output.masks.items():
            masks = loaded.refiner(frame.inputs, masks) if loaded.refiner else masks
            labels = (to_labels(masks, size).cpu() + 1) % (count + 1)  # the ground becomes 0
            by_source.setdefault(source, []).append(labels[0])
    if not by_source:
        raise SlotkitError("This model has no masks to score.")
    is_in_order = model.predictor and not any(x.spare_slots for x in model.after_grouper.values())
    return {
        source: torch.stack(labels if is_in_order else list(_matched(labels, count)))
        for source, labels in by_source.items()
    }


def _matched(frames: list[Tensor], count: int) -> Iterator[Tensor]:
    """Renumber each frame's slots by their IoU with the last mask that each track had."""
    numbers = torch.arange(1, count + 1)[:, None]
    tracks = torch.zeros(count, frames[0].numel())
    for labels in frames:
        masks = (labels.flatten() == numbers).float()
        shared = masks @ tracks.T
        ious = shared / (masks.sum(dim=1, keepdim=True) + tracks.sum(dim=1) - shared).clamp_min(1)
        order = torch.from_numpy(linear_sum_assignment(ious.numpy(), maximize=True)[1])
        is_seen = masks.any(dim=1)
        tracks[order[is_seen]] = masks[is_seen]
        yield torch.cat([order.new_zeros(1), order + 1]).byte()[labels.long()]
