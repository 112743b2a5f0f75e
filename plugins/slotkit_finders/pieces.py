"""Objects as the connected pieces of slots' masks."""

from collections.abc import Iterator

import numpy as np
import scipy
import torch
import torch.nn.functional as F
from torch import Tensor

import slotkit
from slotkit.layers import widened
from slotkit.options import Count, Share

_LEAST_SIDE = 96  # coarser masks are enlarged first, so that pieces that touch at a corner part
_FRAGMENT = 0.25  # a piece below this share of a neighbour's area may have broken off it
_PART = 0.15  # and an object below this share of the one around it may be a part of that
_CONTRAST_OF_A_PART = 0.2
_COLLECTION = 5  # this many objects of one slot are look-alikes, and no parts
_ALL_AROUND = 0.75
_BORDER_OF_A_BACKGROUND = 0.25


class Pieces(slotkit.Finder):
    """Each connected piece of a slot's mask is an object, unless it looks like background.

    Pieces of one slot stay together if another object lies between them, or if one is a small
    fragment near the other. A small piece that an object mostly surrounds, and that does not stand
    out from it, is a part of that object. Objectness comes from the extra `objectness`, or else
    from `salience`. With neither, it falls with the share of the border that a slot covers.

    Args:
        slots: How many slots the model runs with; by default its own number.
        threshold: A piece with less objectness is background.
        sure: So is one with less than this, unless it has more than its surroundings.
        least_area: The smallest object, as a share of the image.
        hidden: The widest gap that another object may hide, as a share of the image's side.
        gap: The widest gap between an object and a fragment of it, in the same unit.
    """

    def __init__(
        self,
        *,
        slots: Count | None = None,
        threshold: Share = 0.03,
        sure: Share = 0.3,
        least_area: Share = 0.0005,
        hidden: Share = 0.25,
        gap: Share = 0.04,
    ) -> None:
        super().__init__()
        self.slots, self.threshold, self.sure = slots, threshold, sure
        self.least_area, self.hidden, self.gap = least_area, hidden, gap

    def forward(self, masks: Tensor, extras: slotkit.Tensors) -> slotkit.Candidates:
        masks = widened(masks).cpu()
        if (scale := _LEAST_SIDE / masks.shape[1:].numel() ** 0.5) > 1:
            masks = F.interpolate(masks[None], scale_factor=scale, mode="bilinear")[0]
        # The remainder competes too, since some groupers leave the background to no slot.
        shares, ranks = torch.cat([masks, 1 - masks.sum(dim=0, keepdim=True)]).topk(2, dim=0)
        labels, (first, second) = ranks[0].numpy(), shares.numpy(force=True)
        objectness = _objectness(labels, len(masks), extras)
        pieces = list(self._pieces(labels, len(masks), objectness))
        covered = np.zeros(labels.shape, dtype=bool)
        for _, inside in pieces:
            covered |= inside
        objects = [
            (slot, inside)
            for slot in dict.fromkeys(slot for slot, _ in pieces)
            for inside in self._joined(
                [x for n, x in pieces if n == slot], covered & (labels != slot)
            )
        ]
        objects = [
            x for x in _with_their_parts(objects, objectness) if x[1].mean() >= self.least_area
        ]
        lead = first - second + 1e-3
        margins = np.array([np.where(inside, lead, -lead) for _, inside in objects], np.float32)
        return slotkit.Candidates(
            margins=torch.from_numpy(margins.reshape(-1, *labels.shape)),
            scores=torch.tensor([_score(x, objectness, first) for _, x in objects]).float(),
            slots=torch.tensor([slot for slot, _ in objects], dtype=torch.long),
        )

    def _pieces(
        self, labels: np.ndarray, count: int, objectness: np.ndarray
    ) -> Iterator[tuple[int, np.ndarray]]:
        """Each piece that is neither background nor a speck, with its slot."""
        for slot in np.unique(labels[labels < count]).tolist():
            numbers, _ = scipy.ndimage.label(labels == slot)
            areas = np.bincount(numbers.ravel()).clip(1)
            means = np.bincount(numbers.ravel(), objectness.ravel()) / areas
            is_kept = (means >= self.threshold) & (areas >= self.least_area * labels.size / 4)
            for number in np.flatnonzero(is_kept[1:]) + 1:
                inside = numbers == number
                if means[number] >= self.sure or _contrast(inside, objectness) > 0:
                    yield slot, inside

    def _joined(self, pieces: list[np.ndarray], others: np.ndarray) -> list[np.ndarray]:
        """One slot's pieces as objects. `others` marks the objects of the other slots."""
        if len(pieces) == 1:
            return pieces
        pieces = sorted(pieces, key=lambda piece: -piece.sum())
        outlines = [np.argwhere(piece & ~scipy.ndimage.binary_erosion(piece)) for piece in pieces]
        lows, highs = (np.array([end(x, axis=0) for x in outlines]) for end in (np.min, np.max))
        side, owners = others.size**0.5, list(range(len(pieces)))
        # Each piece may join a larger one. Their boxes rule most pairs out quickly.
        for number, piece in enumerate(pieces):
            apart = np.maximum(lows[:number] - highs[number], lows[number] - highs[:number])
            # What lies all around a piece is its tray or table, and hides nothing of it.
            may_be_hidden, links = others[_surroundings(piece)].mean() < _ALL_AROUND, []
            for larger in np.flatnonzero(apart.max(axis=1) <= side * max(self.hidden, self.gap)):
                distance, line = _shortest_line(outlines[number], outlines[larger])
                gap = ~(piece[line] | pieces[larger][line])
                is_hidden = may_be_hidden and distance <= side * self.hidden
                is_hidden = is_hidden and 2 * others[line].sum() > gap.sum()
                is_near = distance <= side * self.gap
                if is_hidden or (is_near and piece.sum() < _FRAGMENT * pieces[larger].sum()):
                    links.append((distance, owners[larger]))
            if links:
                owners[number] = min(links)[1]
        objects: dict[int, np.ndarray] = {}
        for owner, piece in zip(owners, pieces, strict=True):
            objects[owner] = objects.get(owner, False) | piece
        return list(objects.values())


def _shortest_line(first: np.ndarray, second: np.ndarray) -> tuple[float, tuple[np.ndarray, ...]]:
    """The least distance between two sets of cells, and an index of ten cells along it."""
    distances = scipy.spatial.distance.cdist(first, second)
    start, end = np.unravel_index(distances.argmin(), distances.shape)
    line = np.linspace(first[start], second[end], 12)[1:-1].round().astype(int)
    return distances[start, end], tuple(line.T)


def _objectness(labels: np.ndarray, count: int, extras: slotkit.Tensors) -> np.ndarray:
    """From 0 on the background to 1 on an object, for each cell of `labels`."""
    if "objectness" in extras:
        return _resized(widened(extras["objectness"]).sigmoid(), labels.shape)
    areas = np.bincount(labels.ravel(), minlength=count + 1).clip(1)
    if "salience" in extras:  # which has a mean of 1, and is too patchy to use cell by cell
        salience = _resized(widened(extras["salience"]), labels.shape)
        means = np.bincount(labels.ravel(), salience.ravel(), count + 1) / areas
        return ((means - 0.6) / 1.4).clip(0, 1)[labels]
    border = np.concatenate([labels[0], labels[-1], labels[:, 0], labels[:, -1]])
    shares = np.bincount(border, minlength=count + 1) / len(border)
    return (1 - shares / _BORDER_OF_A_BACKGROUND).clip(0, 1)[labels]


def _resized(values: Tensor, size: tuple[int, ...]) -> np.ndarray:
    return F.interpolate(values[None, None], size, mode="bilinear")[0, 0].numpy(force=True)


def _with_their_parts(
    objects: list[tuple[int, np.ndarray]], objectness: np.ndarray
) -> list[tuple[int, np.ndarray]]:
    """The objects, after each has taken in the small ones that are its parts."""
    wholes: list[tuple[int, np.ndarray]] = []
    owners, areas = np.zeros(objectness.shape, int), [0]
    for slot, inside in sorted(objects, key=lambda one: -one[1].sum()):
        around = np.bincount(owners[_surroundings(inside)], minlength=1)
        owner = int(around.argmax())
        is_inside = 2 * around[owner] > around.sum() and inside.sum() < _PART * areas[owner]
        is_single = sum(other == slot for other, _ in objects) < _COLLECTION
        if is_inside and is_single and _contrast(inside, objectness) < _CONTRAST_OF_A_PART:
            wholes[owner - 1] = (wholes[owner - 1][0], wholes[owner - 1][1] | inside)
        else:
            wholes.append((slot, inside))
            areas.append(inside.sum())
            owner = len(wholes)
        owners[inside] = owner
    return wholes


def _score(inside: np.ndarray, objectness: np.ndarray, shares: np.ndarray) -> float:
    """High for an object that stands out, whose slot is sure of it, and that is not cut off.

    The three factors were chosen for mask AP on 160 of COCO's training images.
    """
    outline = inside & ~scipy.ndimage.binary_erosion(inside)
    on_border = 1 - outline[1:-1, 1:-1].sum() / outline.sum()
    logit = 8 * _contrast(inside, objectness) + 10 * (shares[inside].mean() - 1) - 2 * on_border
    return float(scipy.special.expit(logit))


def _contrast(inside: np.ndarray, objectness: np.ndarray) -> float:
    """How much more objectness a piece has than its surroundings."""
    around = objectness[_surroundings(inside)]
    return float(objectness[inside].mean() - around.mean()) if around.size else 0.0


def _surroundings(inside: np.ndarray) -> np.ndarray:
    """The cells within two of a piece."""
    (window,) = scipy.ndimage.find_objects(inside.view(np.uint8))
    window = tuple(slice(max(0, side.start - 2), side.stop + 2) for side in window)
    around = np.zeros_like(inside)
    around[window] = scipy.ndimage.binary_dilation(inside[window], iterations=2) & ~inside[window]
    return around
