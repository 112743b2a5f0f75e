"""DAVIS's region and boundary scores, J and F, by its protocol for unsupervised methods."""

import math

import numpy as np
import scipy  # which imports each submodule on first use

from slotkit._utils.errors import SlotkitError
from slotkit.metrics.mask_scores import VOID

MOST_TRACKS = 20
_TOLERANCE = 0.008  # of the frame's diagonal


def j_and_f(tracks: np.ndarray, truth: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each true object's J and F over one clip, from `T H W` labels in which 0 is background.

    J is a frame's IoU, and F the F-measure of its outline. Tracks and objects are matched one to
    one, on the mean of both. Of over 20 tracks, the 20 that cover the most pixels count.
    """
    tracks, truth = np.asarray(tracks), np.asarray(truth)
    if tracks.shape != truth.shape or tracks.ndim != 3:
        raise SlotkitError(f"Labels must be T H W, and these are {tracks.shape} and {truth.shape}.")
    objects = [label for label in _areas(truth) if label != VOID]
    areas = _areas(tracks)
    if max(areas, default=0) <= MOST_TRACKS:  # the official code counts the unused numbers too
        proposals = list(range(1, max(areas, default=0) + 1))
    else:
        proposals = sorted(areas, key=lambda label: -areas[label])[:MOST_TRACKS]
    proposals += [-1] * (len(objects) - len(proposals))  # empty tracks
    scores = np.zeros((2, len(objects), len(proposals)))
    for ours, theirs in zip(tracks, truth, strict=True) if objects else ():
        is_known = theirs != VOID
        scores += _frame_scores(ours * is_known, theirs * is_known, proposals, objects) / len(truth)
    rows, columns = scipy.optimize.linear_sum_assignment(scores.sum(axis=0), maximize=True)
    return scores[0, rows, columns], scores[1, rows, columns]


def _areas(labels: np.ndarray) -> dict[int, int]:
    """The number of pixels of each label but the background."""
    areas: dict[int, int] = {}
    for frame in labels:
        for label, area in zip(*np.unique(frame[frame > 0], return_counts=True), strict=True):
            areas[int(label)] = areas.get(int(label), 0) + int(area)
    return dict(sorted(areas.items()))


def _frame_scores(
    ours: np.ndarray, theirs: np.ndarray, proposals: list[int], objects: list[int]
) -> np.ndarray:
    """J and F of each object with each proposal, `2 objects proposals`."""
    reach = math.ceil(_TOLERANCE * math.hypot(*ours.shape))
    areas = [np.count_nonzero(ours == label) for label in proposals]
    found, scores = _outlines(ours, proposals), np.ones((2, len(objects), len(proposals)))
    for row, (label, outline) in enumerate(zip(objects, _outlines(theirs, objects), strict=True)):
        inside = ours[theirs == label]
        for column, proposal in enumerate(proposals):
            shared = np.count_nonzero(inside == proposal)
            if union := len(inside) + areas[column] - shared:
                scores[0, row, column] = shared / union
            scores[1, row, column] = _f_measure(found[column], outline, reach)
    return scores


def _outlines(labels: np.ndarray, wanted: list[int]) -> list[np.ndarray]:
    """For each label, the places of the 2×2 blocks that it covers in part, as `n 2`."""
    padded = np.pad(labels, ((0, 1), (0, 1)), "edge")
    corners = (labels, padded[:-1, 1:], padded[1:, :-1], padded[1:, 1:])
    is_mixed = (labels != corners[1]) | (labels != corners[2]) | (labels != corners[3])
    places, blocks = np.argwhere(is_mixed), np.stack([corner[is_mixed] for corner in corners])
    return [places[(blocks == label).any(axis=0)] for label in wanted]


def _f_measure(ours: np.ndarray, theirs: np.ndarray, reach: int) -> float:
    if not (len(ours) and len(theirs)):
        return float(len(ours) == len(theirs))
    precision, recall = (
        (scipy.spatial.KDTree(other).query(own, distance_upper_bound=reach + 1)[0] <= reach).mean()
        for own, other in ((ours, theirs), (theirs, ours))
    )
    return 2 * precision * recall / (precision + recall) if precision + recall else 0.0
