"""Inferring the layout of a mask array from other code: labels, colours or a stack of masks."""

import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import scipy  # which imports each submodule on first use
import torch
from torch import Tensor

from slotkit._utils.errors import SlotkitError
from slotkit.metrics.labels import external_labels

Layout = Literal["labels", "khw", "hwk"]

# The tolerance on the log of an aspect ratio, since a mask's sides may be rounded to whole patches.
SHAPE_TOLERANCE = 0.1
_FEW_COLOURS = 16
_MAX_DIVISOR = 1000  # the largest number that labels may have been divided by


def interpret(
    mask: np.ndarray, layout: Layout | None, image: Sequence[int]
) -> tuple[Tensor, str | None]:
    """One image's `H W` labels or `K h w` floats, and a sentence on any guess that was made.

    `image` is the height and width of the image that they belong to.
    """
    if mask.dtype.kind not in "biuf" or not np.isfinite(mask).all():
        raise SlotkitError("it must hold finite numbers")
    while mask.ndim > 2 and len(mask) == 1:
        mask = mask[0]
    mask = mask[..., 0] if mask.shape[2:] == (1,) else mask
    if mask.ndim == 3 and not mask.size:  # a detector that found nothing
        mask = np.zeros([side for side in mask.shape if side] or [0], np.uint8)
    if mask.ndim not in (2, 3) or not mask.size:
        raise SlotkitError(
            f"it must be labels shaped H W, or masks shaped K h w or h w K, not {mask.shape}"
        )
    if mask.ndim == 2:
        return _from_plane(mask, layout)

    is_last = layout == "hwk" or (layout != "khw" and _has_channels_last(mask, image))
    stack = np.moveaxis(mask, 2, 0) if is_last else mask
    if layout == "labels":
        return _labels(_colour_numbers(stack)), None
    if layout:
        return _soft_masks(stack), None
    if (colours := _as_picture(stack, is_last)) is not None:
        return _labels(colours), _guess("colour pictures, with a segment for each colour")
    if is_last:
        return _soft_masks(stack), _guess("stacks of masks shaped h w K")
    may_be_colours = len(stack) in (3, 4) and stack.max() == 255 and not _is_partition(stack, 0)
    is_in_doubt = may_be_colours or _aspect_error(mask.shape[:2], image) < SHAPE_TOLERANCE
    return _soft_masks(stack), _guess("stacks of masks shaped K h w") if is_in_doubt else None


def batch_labels(pred: Any, layout: Layout | None, truth: Sequence[int]) -> tuple[Any, set[str]]:
    """A batch's predictions as labels for a truth of that shape, and the guesses that were made."""
    size, device = tuple(truth[-2:]), None
    if isinstance(pred, Tensor):
        pred, device = pred.detach(), pred.device
        if layout in (None, "khw") and _add_up_to_one(pred):  # these are clearly soft masks
            return external_labels(pred, size), set()
        pred = (pred.float() if pred.dtype == torch.bfloat16 else pred).numpy(force=True)
    pred = np.asarray(pred)
    is_float = pred.dtype.kind == "f"
    are_labels = pred.ndim == 3 and not is_float and layout in (None, "labels")
    if are_labels or pred.ndim not in (3, 4) or not len(pred):
        return pred, set()
    labels, guesses = [], set()
    for one in pred:
        try:
            mask, guess = interpret(one, layout, size)
        except SlotkitError as error:
            raise SlotkitError(f"A prediction cannot be used: {error}.") from None
        if is_float and mask.ndim == 2 and mask.shape != size and mask.max() < 256:
            # One-hot masks can be resized in the same way as soft ones.
            mask = mask == mask.unique()[:, None, None]
        labels.append(external_labels(mask[None].to(device), size)[0] if mask.ndim == 3 else mask)
        guesses |= {guess} if guess else set()
    if wrong := [tuple(mask.shape) for mask in labels if mask.shape != size]:
        raise SlotkitError(f"The predicted labels are {wrong[0]}, but the truth is {size}.")
    return torch.stack([mask.int().cpu() for mask in labels]), guesses


def _add_up_to_one(masks: Tensor) -> bool:
    is_stack = masks.ndim == 4 and masks.numel() > 0 and masks.is_floating_point()
    return is_stack and bool(((masks.sum(dim=1) - 1).abs() < 0.02).all())


def _from_plane(mask: np.ndarray, layout: Layout | None) -> tuple[Tensor, str | None]:
    """Interpret a two-dimensional array, as labels or as a single soft mask."""
    if layout in ("khw", "hwk"):
        probabilities = scipy.special.expit(mask.astype(np.float32)) if mask.min() < 0 else mask
        return _soft_masks(probabilities[None]), None
    if layout == "labels" or _is_whole(mask):
        return _labels(mask), None
    if _are_divided_labels(mask):
        return _labels(mask), _guess("labels that were divided by a number, such as 255")
    if 0 <= mask.min() <= mask.max() <= 1:
        return _soft_masks(mask[None]), _guess("one soft mask of a figure, cut at 0.5")
    raise SlotkitError(
        "it holds neither whole numbers nor probabilities. Set the layout to 'labels' if each "
        "value is a segment, or to 'khw' if they are a figure's logits (--layout, or layout=)"
    )


def _has_channels_last(mask: np.ndarray, image: Sequence[int]) -> bool:
    """Whether a stack is `h w K`, and not `K h w`.

    It goes by which two axes have a plausible aspect ratio. If both pairs do, it goes by the axis
    along which the masks sum to at most 1.
    """
    first, last = _aspect_error(mask.shape[1:], image), _aspect_error(mask.shape[:2], image)
    if max(first, last) < SHAPE_TOLERANCE:
        return _is_partition(mask, 2) and not _is_partition(mask, 0)
    return last < first and (last < SHAPE_TOLERANCE or mask.shape[2] < min(mask.shape[:2]))


def _aspect_error(shape: Sequence[int], image: Sequence[int]) -> float:
    """How far the log aspect ratio of `shape` is from a square's or the image's, if nearer."""
    aspect = math.log(shape[0] / shape[1])
    return min(abs(aspect), abs(aspect - math.log(image[0] / image[1])))


def _is_partition(masks: np.ndarray, axis: int) -> bool:
    """Whether the masks along `axis` divide each pixel among them, as slots' masks do."""
    top = float(masks.max())
    full = top if _is_binary(masks) else 1 if top <= 1 else 255
    return bool(masks.min() >= 0 and masks.sum(axis, dtype=np.float32).max() <= 1.02 * full)


def _as_picture(stack: np.ndarray, is_last: bool) -> np.ndarray | None:
    """A number for each colour, if three or four channels are a picture and not masks."""
    if len(stack) not in (3, 4) or stack.min() < 0 or stack.max() > 255:
        return None
    if _is_binary(stack):  # masks that do not overlap give the same segments either way
        may_be_masks = not is_last and stack.max() in (1, 255)
        return None if may_be_masks or _is_partition(stack, 0) else _colour_numbers(stack)
    totals = stack.sum(axis=0, dtype=np.float32)
    if any(np.allclose(totals, full, rtol=0.02) for full in (1, 255)):
        return None
    is_bytes = _is_whole(stack)
    if not (is_last or _is_whole(stack * np.float32(1 if is_bytes else 255), within=0.01)):
        return None
    colours = _colour_numbers(stack)
    if _is_flat(colours) or (is_last and colours.max() < _FEW_COLOURS):
        return colours
    if is_last and is_bytes:
        raise SlotkitError(
            "it looks like a colour picture whose colours are blended, as by JPEG or resizing. "
            "Save the labels themselves, or set the layout to 'hwk' if each channel is a mask "
            "(--layout, or layout=)"
        )
    return None


def _are_divided_labels(mask: np.ndarray) -> bool:
    """Whether the values are whole multiples of one step, and lie in patches as labels do."""
    values = np.unique(mask).astype(np.float64)
    if len(values) > _MAX_DIVISOR or not -1 <= values[0] <= values[-1] <= 1:
        return False
    multiples = np.arange(2, _MAX_DIVISOR + 1)[:, None] * values
    error = np.abs(multiples) * 2 * np.finfo(mask.dtype).eps + 1e-4
    if not (np.abs(multiples - multiples.round()) <= error).all(axis=1).any():
        return False
    # Values that never exceed 0.5 would give an empty soft mask, so they are more likely labels.
    return _is_flat(mask) or (float(values[-1]) <= 0.5 and len(values) <= _FEW_COLOURS)


def _is_flat(plane: np.ndarray) -> bool:
    """Whether most values fill a square of four pixels somewhere, which a soft edge's do not."""
    corner = plane[:-1, :-1]
    is_inside = (corner == plane[1:, :-1]) & (corner == plane[:-1, 1:]) & (corner == plane[1:, 1:])
    filled, values = len(np.unique(corner[is_inside])), len(np.unique(plane))
    return filled > 0.7 * values and is_inside.mean() > 0.3


def _is_whole(values: np.ndarray, within: float = 0) -> bool:
    return values.dtype.kind != "f" or bool((np.abs(values - values.round()) <= within).all())


def _is_binary(masks: np.ndarray, axis: tuple[int, int] | None = None) -> bool:
    """Whether all values are 0 or the greatest: of all the masks, or of each along `axis`."""
    return bool(((masks == 0) | (masks == masks.max(axis, keepdims=True))).all())


def _colour_numbers(stack: np.ndarray) -> np.ndarray:
    numbers = np.zeros(stack.shape[1:], np.int64)
    for channel in stack:
        ranks = _ranks(channel)
        numbers = _ranks(numbers * (ranks.max() + 1) + ranks)
    return numbers


def _ranks(values: np.ndarray) -> np.ndarray:
    return np.searchsorted(np.unique(values), values)


def _labels(mask: np.ndarray) -> Tensor:
    is_small_integers = mask.min() >= 0 and float(mask.max()) <= 2**16 and _is_whole(mask)
    return torch.from_numpy((mask if is_small_integers else _ranks(mask)).astype(np.int32))


def _soft_masks(stack: np.ndarray) -> Tensor:
    """Convert binary or 0 to 255 masks to probabilities, so that the remainder is a segment too."""
    masks, top = stack.astype(np.float32), float(stack.max())
    if top > 0 and masks.min() >= 0:
        if _is_binary(masks, (1, 2) if top > 1 else None):
            masks = (masks > 0).astype(np.float32)
        elif 127 < top <= 255:
            masks /= 255
    return torch.from_numpy(masks)


def _guess(reading: str) -> str:
    return (
        f"Masks are read as {reading}. To decide for yourself, set the layout to 'labels', 'khw' "
        "or 'hwk' (--layout, or layout=)."
    )
