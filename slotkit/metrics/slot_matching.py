"""SMCC, slot R² and SIS: how well two sets of slots agree, up to order and an affine map."""

from typing import Any

import numpy as np
import scipy  # which imports each submodule on first use
import torch

from slotkit._utils.errors import SlotkitError

_ROUNDS = 30
_KERNEL_ROWS = 2000
_PENALTIES = (0.01, 1.0, 100.0)


class Matching:
    """Pairs each image's slots with its targets: another run's slots, or its objects' factors.

    An affine map and the pairing are fitted alternately on half of the images, from several initial
    maps. The best map then pairs the other half, and all scores are taken on those. Slots have no
    fixed order, so the pairs of all slots are pooled.

    Args:
        slots: `M K S`.
        targets: `M O F`.
        present: `M O`, false for the targets that an image lacks.
    """

    def __init__(self, slots: Any, targets: Any, present: Any = None) -> None:
        slots, targets = _as_sets(slots), _as_sets(targets)
        present = np.ones(targets.shape[:2], bool) if present is None else _array(present) > 0
        if len(slots) != len(targets) or present.shape != targets.shape[:2]:
            raise SlotkitError(
                f"Both sides must describe the same images, and these are {slots.shape} and "
                f"{targets.shape}, with {present.shape} marked as present or not."
            )
        if present[1::2].sum(axis=1).clip(max=slots.shape[1]).sum() <= slots.shape[2] + 1:
            raise SlotkitError(
                f"{len(slots)} images are too few to fit a map between slots of width "
                f"{slots.shape[2]}. Use several times as many images as that width."
            )
        slots, targets = _standardised(slots, slice(None)), _standardised(targets, present)
        slots = np.concatenate([slots, np.ones((*slots.shape[:2], 1))], axis=-1)  # the offset
        self._halves = [(slots[i::2], targets[i::2], present[i::2]) for i in (0, 1)]
        fits = (_fit_map(*self._halves[0], start) for start in _initial_maps(*self._halves[0]))
        _, self._map = min(fits, key=lambda fit: fit[0])
        self._partners = [_pair(s @ self._map, t, p) for s, t, p in self._halves]

    def smcc(self) -> float:
        """The Pearson correlation of mapped slots with their targets, averaged over dimensions."""
        slots, targets = _matched_pairs(*self._halves[1][:2], self._partners[1])
        if not targets.shape[1]:
            return 0.0
        ours, theirs = (values - values.mean(axis=0) for values in (slots @ self._map, targets))
        spreads = np.maximum(ours.std(axis=0) * theirs.std(axis=0), 1e-9)
        return float(((ours * theirs).mean(axis=0) / spreads).mean())

    def r2(self) -> float:
        """The held-out R² of a kernel ridge regression from each slot to its target."""
        return self._r2(self._partners)

    def sis(self) -> float:
        """`r2`, minus the best R² for the same targets from any other slot (Brady et al. 2023)."""
        count = self._halves[0][0].shape[1]
        others = (
            self._r2([_shifted(partners, shift, count) for partners in self._partners])
            for shift in range(1, count)
        )
        return max(0.0, self.r2()) - max(0.0, *others, 0.0)

    def _r2(self, partners: list[np.ndarray]) -> float:
        (inputs, targets), (unseen, truth) = (
            _matched_pairs(slots, targets, chosen)
            for (slots, targets, _), chosen in zip(self._halves, partners, strict=True)
        )
        if not truth.shape[1]:
            return 0.0
        affine = _least_squares(inputs, targets)
        predicted = unseen @ affine + _kernel_ridge(inputs, targets - inputs @ affine, unseen)
        errors = np.square(predicted - truth).mean(axis=0)
        return float(1 - errors.mean() / max(truth.var(axis=0).mean(), 1e-9))


def _array(values: Any) -> np.ndarray:
    if isinstance(values, torch.Tensor):
        return values.detach().cpu().double().numpy()
    return np.asarray(values, dtype=np.float64)


def _as_sets(values: Any) -> np.ndarray:
    values = _array(values)
    if values.ndim != 3 or not values.size or not np.isfinite(values).all():
        raise SlotkitError(f"Slots must be finite and shaped M K S, and these are {values.shape}.")
    return values


def _standardised(values: np.ndarray, rows: Any) -> np.ndarray:
    """With a mean of 0 and a variance of 1, and without the dimensions that never change."""
    flat = values[rows].reshape(-1, values.shape[-1])
    varies = flat.std(axis=0) > 1e-7 * np.abs(flat).max(axis=0)
    return (values - flat.mean(axis=0))[..., varies] / flat.std(axis=0)[varies]


def _least_squares(inputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
    return np.linalg.lstsq(inputs, targets, rcond=1e-7)[0]


def _initial_maps(slots: np.ndarray, targets: np.ndarray, present: np.ndarray) -> list[np.ndarray]:
    """Initial maps. If the sides differ by an affine map, the first two find it in any order."""
    means = (targets * present[..., None]).sum(axis=1) / present.sum(axis=1, keepdims=True).clip(1)
    ours, theirs = _leverage(slots), _leverage(np.dstack([targets * present[..., None], present]))
    by_leverage = _pair(ours[..., None], theirs[..., None], present)
    numbers = np.arange(targets.shape[1])
    in_order = np.where(present & (numbers < slots.shape[1]), numbers, -1)
    pairings = (_matched_pairs(slots, targets, pairs) for pairs in (by_leverage, in_order))
    return [_least_squares(*sides) for sides in [(slots.mean(axis=1), means), *pairings]]


def _leverage(values: np.ndarray) -> np.ndarray:
    """Each slot's squared length after whitening, which no affine map changes."""
    flat = values.reshape(-1, values.shape[-1])
    return (flat * np.linalg.pinv(flat, 1e-7).T).sum(axis=1).reshape(values.shape[:2])


def _fit_map(
    slots: np.ndarray, targets: np.ndarray, present: np.ndarray, affine: np.ndarray
) -> tuple[float, np.ndarray]:
    error = np.inf
    for _ in range(_ROUNDS):
        inputs, wanted = _matched_pairs(slots, targets, _pair(slots @ affine, targets, present))
        affine = _least_squares(inputs, wanted)
        error, before = float(np.square(inputs @ affine - wanted).sum()), error
        if error >= before * (1 - 1e-4):
            break
    return error, affine


def _pair(mapped: np.ndarray, targets: np.ndarray, present: np.ndarray) -> np.ndarray:
    """The slot for each target, `M O`, by the Hungarian method; -1 where there is none."""
    costs = np.square(mapped).sum(axis=-1)[:, None] - 2 * targets @ mapped.swapaxes(1, 2)
    costs += np.square(targets).sum(axis=-1, keepdims=True)
    partners = np.full(present.shape, -1)
    for chosen, cost, is_there in zip(partners, costs, present, strict=True):
        rows, columns = scipy.optimize.linear_sum_assignment(cost[is_there])
        chosen[np.flatnonzero(is_there)[rows]] = columns
    return partners


def _matched_pairs(
    slots: np.ndarray, targets: np.ndarray, partners: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    images, columns = np.nonzero(partners >= 0)
    return slots[images, partners[images, columns]], targets[images, columns]


def _shifted(partners: np.ndarray, shift: int, count: int) -> np.ndarray:
    """Pair each target with a wrong slot, by rotating each image's matched slots by `shift`."""
    shifted = partners.copy()
    for row in shifted:
        used = row[row >= 0]
        ring = np.concatenate([used, np.setdiff1d(np.arange(count), used)])
        row[row >= 0] = np.roll(ring, -shift)[: len(used)]
    return shifted


def _kernel_ridge(inputs: np.ndarray, targets: np.ndarray, unseen: np.ndarray) -> np.ndarray:
    """Predictions for `unseen`, with the penalty that does best on a quarter of the rows."""
    from sklearn.kernel_ridge import KernelRidge  # slow to import, and mask scores do without

    inputs, targets = inputs[:_KERNEL_ROWS], targets[:_KERNEL_ROWS]
    cut = max(1, 3 * len(inputs) // 4)

    def error(model: Any) -> float:
        predicted = model.fit(inputs[:cut], targets[:cut]).predict(inputs[cut:])
        return np.square(predicted - targets[cut:]).sum()

    model = min((KernelRidge(penalty, kernel="rbf") for penalty in _PENALTIES), key=error)
    model.fit(inputs, targets)
    chunks = np.array_split(unseen, 1 + len(unseen) // _KERNEL_ROWS)
    return np.concatenate([model.predict(chunk) for chunk in chunks])


def smcc(slots_a: Any, slots_b: Any, present: Any = None) -> float:
    """The slot mean correlation coefficient (Kori et al. 2024) of two runs' `M K S` slots.

    It is 1 if they differ by one invertible affine map and a new order in each image. Matching
    makes some correlation by itself: for that chance level, shuffle one side's images. `slots_b`
    may also be objects' true factors, `M O F`, with the objects that exist marked in `present`.
    """
    return Matching(slots_a, slots_b, present).smcc()


def slot_r2(slots_a: Any, slots_b: Any, present: Any = None) -> float:
    """The held-out R² of a kernel ridge regression between slots, matched as for `smcc`."""
    return Matching(slots_a, slots_b, present).r2()


def sis(slots: Any, factors: Any, present: Any = None) -> float:
    """The slot identifiability score: an object's R² from its own slot, minus that from another."""
    return Matching(slots, factors, present).sis()
