"""Checks and decodes a COCO annotation's `segmentation`, in any of the forms that tools write.

pycocotools' C code trusts its input, and crashes or hangs on a bad one. So it only draws polygons
that have passed the checks here, and never sees a file's own run lengths.
"""

from typing import Any

import attrs
import numpy as np
from pycocotools import mask as tools

from slotkit_datasets.archives import require

Shape = tuple[int, int]
"""A height and a width."""

_LONGEST_OUTLINE = 2_000_000  # pixels, for each of which pycocotools takes 80 bytes
_MOST_LETTERS = 7  # characters in one compressed run length, which hold 35 bits


@attrs.frozen
class Mask:
    """The union of some polygons and some run lengths. Masks that are written alike are equal."""

    shape: Shape
    drawn: bytes | None  # the polygons, as pycocotools compressed them
    runs: tuple[bytes, ...]  # 64-bit integers: background first, and down each column

    def __bool__(self) -> bool:
        return bool(self.drawn or self.runs)

    def at(self, places: np.ndarray) -> np.ndarray:
        """Whether the mask covers these pixels, which are numbered down each column."""
        covered = np.zeros(places.shape, dtype=bool)
        if self.drawn:
            pixels = tools.decode({"size": self.shape, "counts": self.drawn})
            covered |= pixels.ravel("F")[places] > 0
        for packed in self.runs:
            lengths = np.frombuffer(packed, np.int64)
            covered |= np.repeat(np.arange(len(lengths)) % 2 == 1, lengths)[places]
        return covered


def read_mask(segmentation: Any, shape: Shape) -> Mask:
    """Read a segmentation, dropping its empty parts. A malformed one raises a `ValueError`."""
    require(isinstance(segmentation, list | dict), "its segmentation is not polygons or runs")
    is_one_part = isinstance(segmentation, dict) or all(map(_is_point_or_number, segmentation))
    polygons, runs = [], []
    for part in [segmentation] if is_one_part else segmentation:
        if isinstance(part, dict):
            if (lengths := _run_lengths(part, shape))[1::2].any():
                runs.append(lengths.tobytes())
        elif len(corners := _polygon(part, shape)):
            polygons.append(corners)
    drawn = None
    if polygons:
        union = tools.merge(tools.frPyObjects(polygons, *shape))
        drawn = union["counts"] if tools.area(union) else None
    return Mask(shape, drawn, tuple(runs))


def _is_point_or_number(item: Any) -> bool:
    if isinstance(item, list):
        return len(item) == 2 and not isinstance(item[0], list)
    return not isinstance(item, dict)


def _numbers(values: Any, what: str) -> np.ndarray:
    try:
        return np.array(values, dtype=float, ndmin=1)  # null becomes NaN
    except TypeError, ValueError, OverflowError:
        raise ValueError(f"its {what} are not a list of numbers") from None


def _polygon(part: Any, shape: Shape) -> np.ndarray:
    """Corners as `x y x y ...`. Fewer than three give none: pycocotools would read a box."""
    corners, side = _numbers(part, "coordinates"), max(shape)
    require(corners.shape[1:] in ((), (2,)), "its points are not pairs of x and y")
    corners = corners.ravel()
    # Tools let a polygon overhang the photo's edge. NaN fails the comparison.
    if not (is_near := np.abs(corners - side / 2) <= 1.5 * side).all():
        raise ValueError(
            f"it has the coordinate {corners[~is_near][0]:g}, which is no place on or near a photo "
            f"of {shape[1]}×{shape[0]}"
        )
    if len(corners) < 6:
        return corners[:0]
    require(len(corners) % 2 == 0, "a polygon has an odd number of coordinates")
    outline = np.abs(corners[2:] - corners[:-2]).sum() + 6 * side
    require(outline < _LONGEST_OUTLINE, "a polygon's outline is millions of pixels long")
    return corners


def _run_lengths(part: dict[str, Any], shape: Shape) -> np.ndarray:
    size, pixels = part.get("size", shape), shape[0] * shape[1]
    if _numbers(size, "height and width").tolist() != list(shape):
        raise ValueError(
            f"its run lengths have the size {size!s:.40}, but the image's height and width are "
            f"{list(shape)}"
        )
    counts = part.get("counts")
    lengths = _decompressed(counts) if isinstance(counts, str) else _numbers(counts, "run lengths")
    is_count = (lengths >= 0) & (lengths <= pixels) & (lengths == lengths.round())
    require(
        lengths.ndim == 1 and is_count.all() and lengths.sum() == pixels,
        f"its run lengths are not counts that add up to the image's {pixels:,} pixels",
    )
    return lengths.astype(np.int64)


def _decompressed(text: str) -> np.ndarray:
    """Decompress run lengths. A character holds five bits, and a sixth is set if more follow."""
    corrupt = "its compressed run lengths are corrupt"
    codes = np.frombuffer(text.encode(errors="surrogatepass"), np.uint8).astype(np.int64) - 48
    require(len(codes) and codes.min() >= 0 and codes.max() < 64 and codes[-1] < 32, corrupt)
    ends = np.flatnonzero(codes < 32)
    letters = np.diff(ends, prepend=-1)
    require(letters.max() <= _MOST_LETTERS, corrupt)
    starts = ends + 1 - letters
    shifts = 5 * (np.arange(len(codes)) - starts.repeat(letters))
    lengths: np.ndarray = np.add.reduceat((codes & 31) << shifts, starts)
    lengths -= (codes[ends] >> 4) << 5 * letters  # the highest bit is the sign
    # From the fourth on, each is stored as its difference from the one two places before.
    lengths[1::2], lengths[2::2] = lengths[1::2].cumsum(), lengths[2::2].cumsum()
    return lengths
