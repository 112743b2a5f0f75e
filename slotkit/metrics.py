"""Scores of predicted labels against true ones, and of slots' identifiability.

In the truth, 0 is background and 255 is void. With `void="ignore"` (DINOSAUR, PSA) void pixels
leave both sides; with `void="background"` (SPOT) they count as background. Each score is a mean
over images, and an image with no object is skipped with a warning.
"""

from typing import Any, Self, get_args

import attrs
import numpy as np
import torch
from scipy.optimize import linear_sum_assignment

from slotkit.config import Void
from slotkit.errors import SlotkitError, unknown, warn
from slotkit.identifiability.contrast import contrast
from slotkit.identifiability.matching import sis, slot_r2, smcc

__all__ = [
    "Overlaps",
    "ari",
    "bootstrap_interval",
    "contrast",
    "fg_ari",
    "mbo",
    "miou",
    "overlaps",
    "sis",
    "slot_r2",
    "smcc",
]

VOID = 255


@attrs.frozen(eq=False)
class Overlaps:
    """One image's table of shared pixels, from which every score follows. NaN means no object.

    Attributes:
        objects: A row for each true object, and a column for each predicted label.
        background: The same row for the background.
    """

    objects: np.ndarray
    background: np.ndarray

    @classmethod
    def count(cls, pred: np.ndarray, truth: np.ndarray, void: Void = "ignore") -> Self:
        """Tabulate one image's integer labels."""
        if void not in get_args(Void):
            raise unknown("void protocol", void, get_args(Void))
        (pred, pred_labels), (truth, labels) = _numbered(pred), _numbered(truth)
        columns = len(pred_labels)
        cells = np.multiply(truth, columns, dtype=np.intp, casting="unsafe")
        np.add(cells, pred, out=cells, casting="unsafe")
        table = np.bincount(cells, minlength=len(labels) * columns).reshape(-1, columns)
        is_background = (labels == 0) | ((labels == VOID) & (void == "background"))
        is_object = (labels != 0) & (labels != VOID) & table.any(axis=1)
        return cls(table[is_object], table[is_background].sum(axis=0))

    def _ious(self) -> np.ndarray:
        slot_areas = self.objects.sum(axis=0) + self.background
        return self.objects / (self.objects.sum(axis=1, keepdims=True) + slot_areas - self.objects)

    def mbo(self) -> float:
        """The mean, over objects, of the best IoU with any slot."""
        return float(self._ious().max(axis=1).mean()) if len(self.objects) else np.nan

    def miou(self) -> float:
        """The mean IoU under the best one-to-one matching; an unmatched object scores 0."""
        if not len(self.objects):
            return np.nan
        ious = self._ious()
        return float(ious[linear_sum_assignment(ious, maximize=True)].sum() / len(ious))

    def fg_ari(self) -> float:
        """The adjusted Rand index over object pixels."""
        return _adjusted_rand(self.objects) if len(self.objects) else np.nan

    def ari(self) -> float:
        """The adjusted Rand index with the background as one more segment."""
        table = np.vstack([self.objects, self.background])
        return _adjusted_rand(table) if len(self.objects) else np.nan


def _numbered(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each pixel's small index, and the label of each index. Sorts only when labels are wild."""
    labels = labels.ravel()
    if labels.min() >= 0 and (top := int(labels.max())) <= VOID:
        return labels, np.arange(top + 1)
    values, indices = np.unique(labels, return_inverse=True)
    return indices, values


def _adjusted_rand(table: np.ndarray) -> float:
    def pairs(counts: np.ndarray) -> int:
        return int((counts * (counts - 1) // 2).sum())  # Python's ints: products overflow int64

    both, rows, columns = pairs(table), pairs(table.sum(axis=1)), pairs(table.sum(axis=0))
    everything = pairs(table.sum())
    denominator = (rows + columns) * everything - 2 * rows * columns
    return 2 * (both * everything - rows * columns) / denominator if denominator else 1.0


def overlaps(pred: Any, truth: Any, void: Void = "ignore") -> list[Overlaps]:
    """Each image's table, for several scores from one pass over `B H W` labels."""
    pred, truth = _as_labels(pred, "prediction"), _as_labels(truth, "truth")
    if pred.shape != truth.shape:
        raise SlotkitError(f"The prediction is {pred.shape}, but the truth is {truth.shape}.")
    if truth.dtype.kind == "i" and truth.min() < 0:
        raise SlotkitError(f"The truth has negative labels. Mark pixels to ignore with {VOID}.")
    return [Overlaps.count(*pair, void) for pair in zip(pred, truth, strict=True)]


def _as_labels(labels: Any, role: str) -> np.ndarray:
    labels = labels.numpy(force=True) if isinstance(labels, torch.Tensor) else np.asarray(labels)
    if labels.ndim != 3 or labels.dtype.kind not in "iub" or not labels.size:
        raise SlotkitError(
            f"The {role} must be integer labels shaped B H W, not {labels.dtype} {labels.shape}. "
            "Take the argmax of soft masks, and give one image as labels[None]."
        )
    return labels


def _mean(scores: list[float]) -> float:
    skipped = int(np.isnan(scores).sum())
    if skipped == len(scores):
        raise SlotkitError("No image has an object, so there is nothing to score.")
    if skipped:
        warn(f"Skipped {skipped} of {len(scores)} images, which have no object.")
    return float(np.nanmean(scores))


def mbo(pred: Any, truth: Any, void: Void = "ignore") -> float:
    """Mean best overlap of `B H W` labels: `mbo_i` against instances, `mbo_c` against classes."""
    return _mean([image.mbo() for image in overlaps(pred, truth, void)])


def miou(pred: Any, truth: Any, void: Void = "ignore") -> float:
    """Mean IoU of `B H W` labels, with objects and slots matched one to one."""
    return _mean([image.miou() for image in overlaps(pred, truth, void)])


def fg_ari(pred: Any, truth: Any, void: Void = "ignore") -> float:
    """Adjusted Rand index of `B H W` labels, over object pixels."""
    return _mean([image.fg_ari() for image in overlaps(pred, truth, void)])


def ari(pred: Any, truth: Any, void: Void = "ignore") -> float:
    """Adjusted Rand index of `B H W` labels, background included."""
    return _mean([image.ari() for image in overlaps(pred, truth, void)])


def bootstrap_interval(scores: Any) -> tuple[float, float]:
    """The 95% interval of the mean of each image's score, from 2,000 seeded resamples.

    For a paired comparison, pass each image's difference. NaNs are left out.
    """
    scores = np.asarray(scores, dtype=float)
    scores = scores[~np.isnan(scores)]
    random = np.random.default_rng(0)
    means = [random.choice(scores, len(scores)).mean() for _ in range(2000)]
    low, high = np.percentile(means, [2.5, 97.5])
    return float(low), float(high)
