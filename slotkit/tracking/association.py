"""Giving each frame's objects the ids of those seen before, by overlap, place and appearance."""

import attrs
import numpy as np
import scipy  # which imports each submodule on first use

from slotkit import crops
from slotkit.segmentation.objects import Objects

_SIDE = 96  # masks are compared on a grid of this many cells a side
_PATIENCE = 48  # an object that has been unseen for more frames than this is forgotten
_LEAST_SCORE = 0.2  # a lower score keeps a track going, but starts none
_LEAST_OVERLAP = 0.1
_RELATED = 0.6  # the cosine of embeddings from which overlapping masks may show one object
_ALIKE = 0.8  # and that from which masks that do not overlap may
_SIZE_RATIO = 6.0
_REACH = 0.15  # the share of the frame that an object may move beyond its own size
_DRIFT = 0.03  # and how much that grows in each frame for which it is unseen
_MEMORY = 0.7
_HIDDEN_COST = 0.01


@attrs.define(eq=False)
class _Track:
    """An object as it was last seen. Places are `(y, x)`, in cells."""

    mask: np.ndarray
    centre: np.ndarray
    look: np.ndarray
    area: float
    velocity: np.ndarray = attrs.Factory(lambda: np.zeros(2))
    unseen: int = 0

    def expected_mask(self) -> np.ndarray:
        return scipy.ndimage.shift(self.mask, (self.velocity * (self.unseen + 1)).round(), order=0)

    def move_to(self, sighting: _Track) -> None:
        # The centre of an object that is partly hidden moves without the object moving.
        trust = (1 - _MEMORY) * min(sighting.area / self.area, self.area / sighting.area)
        step = (sighting.centre - self.centre) / (self.unseen + 1)
        self.velocity = self.velocity + trust * (step - self.velocity)
        look = self.look + trust * (sighting.look - self.look)
        self.look = look / max(np.linalg.norm(look), 1e-6)
        self.area += (1 - _MEMORY) * (sighting.area - self.area)
        self.mask, self.centre, self.unseen = sighting.mask, sighting.centre, 0


class Association:
    """Call it with each frame's objects for their ids. An object that starts no track gets 0."""

    def __init__(self) -> None:
        self._tracks: dict[int, _Track] = {}
        self._last_id = 0

    def forget(self) -> None:
        """End every track. Their ids are not used again."""
        self._tracks.clear()

    def __call__(self, found: Objects) -> np.ndarray:
        sightings, known = _sightings(found), list(self._tracks)
        ids = np.zeros(len(found), np.int64)
        if sightings and known:
            affinities = _affinities(list(self._tracks.values()), sightings)
            pairs = scipy.optimize.linear_sum_assignment(affinities, maximize=True)
            for row, column in zip(*pairs, strict=True):
                ids[column] = known[row] * (affinities[row, column] > 0)
        for number in set(known) - set(ids.tolist()):
            self._tracks[number].unseen += 1
            if self._tracks[number].unseen > _PATIENCE:
                del self._tracks[number]
        for place, (sighting, score) in enumerate(zip(sightings, found.scores, strict=True)):
            if ids[place]:
                self._tracks[int(ids[place])].move_to(sighting)
            elif score >= _LEAST_SCORE:
                ids[place] = self._last_id = self._last_id + 1
                self._tracks[self._last_id] = sighting
        return ids


def _sightings(found: Objects) -> list[_Track]:
    labels = crops.resize_labels(found.labels.numpy(), (_SIDE, _SIDE))
    sightings = []
    for number, look in enumerate(found.embeddings.numpy()):
        mask = labels == number + 1
        if not mask.any():  # it is smaller than a cell
            x, y = found.boxes[number, :2].tolist()
            mask[y * _SIDE // found.labels.shape[0], x * _SIDE // found.labels.shape[1]] = True
        cells = np.argwhere(mask)
        sightings.append(_Track(mask, cells.mean(axis=0), look, len(cells)))
    return sightings


def _affinities(tracks: list[_Track], sightings: list[_Track]) -> np.ndarray:
    """How well each track fits each sighting; 0 where they cannot be one object."""

    def column(name: str, rows: list[_Track] = tracks) -> np.ndarray:
        return np.array([getattr(row, name) for row in rows], np.float32)

    ours = np.array([track.expected_mask().ravel() for track in tracks], np.float32)
    theirs = column("mask", sightings).reshape(len(sightings), -1)
    shared = ours @ theirs.T
    ious = shared / (ours.sum(axis=1)[:, None] + theirs.sum(axis=1) - shared)
    cosines = column("look") @ column("look", sightings).T

    unseen, areas = column("unseen")[:, None], column("area")[:, None]
    expected = column("centre") + column("velocity") * (unseen + 1)
    distances = np.linalg.norm(expected[:, None] - column("centre", sightings), axis=-1)
    nearness = 1 - distances / (areas**0.5 + _SIDE * (_REACH + _DRIFT * unseen))
    is_as_large = np.abs(np.log(areas / column("area", sightings))) < np.log(_SIZE_RATIO)

    is_possible = (ious > _LEAST_OVERLAP) & (cosines > _RELATED) & (unseen < 2)
    is_possible |= (cosines > _ALIKE) & (nearness > 0) & is_as_large
    affinities = ious + 2 * (cosines - _RELATED) + 0.3 * nearness - _HIDDEN_COST * unseen
    return np.where(is_possible, affinities.clip(min=1e-3), 0)
