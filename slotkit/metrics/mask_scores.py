"""mBO, mIoU and the adjusted Rand index, all from one table of overlaps for each image."""

import functools
import math
import statistics
from collections import defaultdict
from typing import Any, Self, get_args

import attrs
import numpy as np
import scipy  # which imports each submodule on first use
import torch

from slotkit._utils.console import say
from slotkit._utils.errors import SlotkitError, unknown, warn
from slotkit.config.schema import Void
from slotkit.data.dataset import VOID as VOID
from slotkit.metrics.mask_layouts import Layout, batch_labels


@attrs.frozen(eq=False)
class Overlaps:
    """One image's table of shared pixels, from which every score follows. NaN means no object.

    Attributes:
        objects: A row for each true object, and a column for each predicted label.
        areas: The area of each predicted label over all scored pixels, background included.
        has_background: Whether the first row is the background, as under `void="bench"`.
    """

    objects: np.ndarray
    areas: np.ndarray
    has_background: bool = False

    @classmethod
    def count(cls, pred: np.ndarray, truth: np.ndarray, void: Void = "ignore") -> Self:
        """Tabulate one image's integer labels. Objects that overlap come as `L H W` booleans."""
        if void not in get_args(Void):
            raise unknown("void protocol", void, get_args(Void))
        if truth.ndim > pred.ndim:
            layers = [cls.count(pred, mask) for mask in truth]
            return cls(np.vstack([layer.objects for layer in layers]), layers[0].areas)
        # Neighbouring pixels mostly have the same labels, so counting runs of equal pixels is
        # faster.
        pred, truth = pred.ravel(), truth.ravel()
        is_last = np.ones(len(pred), dtype=bool)
        np.logical_or(pred[1:] != pred[:-1], truth[1:] != truth[:-1], out=is_last[:-1])
        ends = np.flatnonzero(is_last)
        lengths = ends - np.concatenate(([-1], ends[:-1]))
        (columns, slots), (rows, labels) = _numbered(pred[ends]), _numbered(truth[ends])
        if labels[0] < 0:
            raise SlotkitError(f"The truth has negative labels. Mark pixels to ignore with {VOID}.")
        counts = np.bincount(rows * len(slots) + columns, lengths, len(labels) * len(slots))
        table = counts.astype(np.int64).reshape(len(labels), -1)
        if void == "bench":  # if a crop shows no background, its code takes the first object for it
            return cls(table[labels != VOID], table.sum(axis=0), has_background=True)
        is_scored = (labels != VOID) | (void == "background")
        return cls(table[(labels != 0) & (labels != VOID)], table[is_scored].sum(axis=0))

    @functools.cached_property
    def ious(self) -> np.ndarray:
        """The IoU of each true object with each predicted label."""
        return self.objects / (self.objects.sum(axis=1, keepdims=True) + self.areas - self.objects)

    def mbo(self) -> float:
        """The mean, over objects, of the best IoU with any slot."""
        return statistics.fmean(self.ious.max(axis=1).tolist()) if len(self.objects) else np.nan

    def miou(self) -> float:
        """The mean IoU under the best one-to-one matching; an unmatched object scores 0."""
        if not len(self.objects):
            return np.nan
        pairs = scipy.optimize.linear_sum_assignment(self.ious, maximize=True)
        return math.fsum(self.ious[pairs]) / len(self.objects)

    def fg_ari(self) -> float:
        """The adjusted Rand index over object pixels."""
        objects = self.objects[self.has_background :]
        return _adjusted_rand(objects) if len(objects) else np.nan

    def ari(self) -> float:
        """The adjusted Rand index with the background as one more segment."""
        table = self.objects
        if not self.has_background:
            table = np.vstack([table, self.areas - table.sum(axis=0)])
        return _adjusted_rand(table) if len(self.objects) else np.nan


def _numbered(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each label's index among the distinct labels, and those distinct labels.

    Labels from 0 to 255 take a fast path that needs no sorting.
    """
    if labels.min() >= 0 and labels.max() <= VOID:
        labels = labels.astype(np.intp)
        is_present = np.bincount(labels) > 0
        return (is_present.cumsum() - 1)[labels], np.flatnonzero(is_present)
    values, indices = np.unique(labels, return_inverse=True)
    return indices, values


def _adjusted_rand(table: np.ndarray) -> float:
    pixels = int(table.sum())  # Python's ints: the products overflow int64
    both, rows, columns = (
        (int(np.vdot(counts, counts)) - pixels) // 2
        for counts in (table, table.sum(axis=1), table.sum(axis=0))
    )
    everything = pixels * (pixels - 1) // 2
    denominator = (rows + columns) * everything - 2 * rows * columns
    return 2 * (both * everything - rows * columns) / denominator if denominator else 1.0


def overlaps(pred: Any, truth: Any, void: Void = "ignore") -> list[Overlaps]:
    """Each image's table, for several scores from one pass over `B H W` labels."""
    pred, truth = _as_labels(pred, "prediction"), _as_labels(truth, "truth")
    if pred.shape != (len(truth), *truth.shape[-2:]):
        raise SlotkitError(f"The prediction is {pred.shape}, but the truth is {truth.shape}.")
    return [Overlaps.count(*pair, void) for pair in zip(pred, truth, strict=True)]


def _as_labels(labels: Any, role: str) -> np.ndarray:
    labels = labels.numpy(force=True) if isinstance(labels, torch.Tensor) else np.asarray(labels)
    is_layered = role == "truth" and labels.ndim == 4 and labels.dtype == bool
    if (labels.ndim != 3 and not is_layered) or labels.dtype.kind not in "iub" or not labels.size:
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


class MaskScores:
    """Scores that add up over the batches of your own loop. The batch size changes none of them.

    Args:
        void: How void pixels count.
        layout: What each image's prediction holds, as for [`score`][slotkit.score].

    Attributes:
        per_image: Each image's score by metric; NaN where it had no object.
    """

    def __init__(self, void: Void = "ignore", layout: Layout | None = None) -> None:
        if layout not in (None, *get_args(Layout)):
            raise unknown("layout", str(layout), get_args(Layout))
        self.void, self.layout = void, layout
        self._guesses: set[str] = set()
        self.per_image: dict[str, list[float]] = defaultdict(list)

    def update(self, pred: Any, instances: Any, classes: Any = None) -> None:
        """Add a batch.

        Args:
            pred: `B H W` labels or colour pictures of them; or soft masks, `B K h w` or `B h w K`,
                which are resized as the protocol says.
            instances: The true labels, `B H W`.
            classes: The same by class, for `mbo_c`.
        """
        instances = _as_labels(instances, "truth")
        pred, guesses = batch_labels(pred, self.layout, instances.shape)
        for guess in sorted(guesses - self._guesses):
            say(guess)
        self._guesses |= guesses
        tables = overlaps(pred, instances, self.void)
        scores = {"mbo_i": [table.mbo() for table in tables]}
        if classes is not None:
            scores["mbo_c"] = [table.mbo() for table in overlaps(pred, classes, self.void)]
        for name in ("miou", "fg_ari", "ari"):
            scores[name] = [getattr(table, name)() for table in tables]
        for name, values in scores.items():
            self.per_image[name] += values

    def compute(self) -> dict[str, float]:
        """The means over all images so far."""
        if not self.per_image:
            raise SlotkitError("There is nothing to score: call update first.")
        return {name: _mean(values) for name, values in self.per_image.items()}

    def reset(self) -> None:
        """Forget all the scores so far."""
        self.per_image.clear()


def bootstrap_interval(scores: Any, weights: Any = None) -> tuple[float, float]:
    """The 95% interval of the mean of each image's score, from 2,000 seeded resamples.

    For a paired comparison, pass each image's difference. NaNs are left out. With `weights`, the
    mean is weighted.
    """
    scores, random = np.asarray(scores, dtype=float), np.random.default_rng(0)
    weights = np.ones_like(scores) if weights is None else np.asarray(weights)
    rows = np.flatnonzero(~np.isnan(scores))
    draws = (random.choice(rows, (20, len(rows))) for _ in range(100))  # a few at once, for speed
    means = [np.average(scores[draw], axis=1, weights=weights[draw]) for draw in draws]
    return middle_95_percent(means)


def middle_95_percent(estimates: Any) -> tuple[float, float]:
    """The range that holds 95% of a bootstrap's estimates, without those that are NaN."""
    low, high = np.nanpercentile(estimates, [2.5, 97.5])
    return float(low), float(high)
