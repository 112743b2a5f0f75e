"""Separating a mask's real labels from the blends that resizing, blurring or JPEG created.

A real label fills a region. A blended value lies on a slope, with a lower and a higher value close
by. That also holds for colours packed into one number, since a mix of two colours sorts between
them.
"""

import attrs
import numpy as np
import scipy  # which imports each submodule on first use

WHITE = 255
_WINDOW = 5  # the side of the window that is searched for lower and higher values
_NOISE = 32  # JPEG ringing and the tail of a blur stay within this many levels of black or white.
_LONG_RUN = 6
_MIN_BLENDS = 3  # with fewer blended values, they may be thin parts of real objects


@attrs.frozen
class Tones:
    """The values of one mask, apart from 0 and 255, which are always labels.

    Attributes:
        regions: The values that fill a region, and so are real labels.
        specks: The other values: lone pixels, and thin lines along edges.
        is_blended: Whether so many lie on slopes that the mask's edges are soft.
        is_two_tone: Whether it is one bright shape on black, however soft.
    """

    regions: frozenset[int]
    specks: frozenset[int] = frozenset()
    is_blended: bool = False
    is_two_tone: bool = False


def tones_of(pixels: np.ndarray, values: np.ndarray, is_lossy: bool) -> Tones:
    """Sort the distinct `values` of `H W` pixels into labels and blends."""
    is_other = (values != 0) & (values != WHITE)
    others = values[is_other]
    is_numbered = 1 < len(others) < WHITE - 1 and others[-1] == len(others)  # 1, 2, 3 and so on
    if not len(others) or (is_numbered and not is_lossy):
        return Tones(frozenset(others.tolist()), is_two_tone=not len(others))
    ranks = np.searchsorted(values, pixels).astype(np.uint16)

    def count(where: np.ndarray) -> np.ndarray:
        return np.bincount(ranks[where], minlength=len(values))

    areas = np.bincount(ranks.ravel())
    across, down = (np.diff(ranks, axis=axis, append=0) != 0 for axis in (1, 0))
    if not is_lossy and (areas >= _LONG_RUN * count(across | down))[is_other].all():
        return Tones(frozenset(others.tolist()))

    low, high = (
        scipy.ndimage.minimum_filter(ranks, _WINDOW),
        scipy.ndimage.maximum_filter(ranks, _WINDOW),
    )
    is_flat = scipy.ndimage.minimum_filter(ranks, 3) == scipy.ndimage.maximum_filter(ranks, 3)
    is_flat = scipy.ndimage.maximum_filter(is_flat, 3)
    on_slope = (low < ranks) & (ranks < high) & ~is_flat
    is_region = count(~on_slope & ~(across & down)) >= np.maximum(3, 0.3 * areas)
    is_blend = is_other & ~is_region & (2 * count(on_slope) >= areas)
    top = int(values[-1])
    is_grey = 2 * _NOISE <= top <= WHITE
    is_noise = (values < _NOISE) | (values > top - _NOISE)
    # In a blurred grey mask, a thin grey line is a white line that was blurred, and no label.
    if is_grey and (is_lossy or is_blend.sum() > 1):
        is_region = (2 * count(is_flat) > areas) & ((values < top - _NOISE // 2) | (values == top))
        is_blend |= is_other & is_noise & ~is_region
    is_region &= is_other
    is_blended = is_lossy or is_blend.sum() >= max(_MIN_BLENDS, is_region.sum())

    has_white = top == WHITE or is_blended
    is_two_tone = is_grey and has_white and not is_region[:-1].any()
    if is_two_tone and is_blended:
        is_mostly_grey = areas[~is_noise].sum() > 0.4 * ranks.size
        darkest, brightest = (values.astype(np.int16)[rank] for rank in (low, high))
        is_two_tone = not is_mostly_grey and not _has_grey_object(darkest, brightest, top)
    return Tones(
        frozenset(values[is_region].tolist()),
        frozenset(values[is_other & ~is_region].tolist()),
        bool(is_blended),
        bool(is_two_tone),
    )


def _has_grey_object(darkest: np.ndarray, brightest: np.ndarray, top: int) -> bool:
    """Whether a blended mask has a mid-grey object, and so more than two tones.

    JPEG noise means that no object is exactly flat. An object is found as a nearly flat area beside
    a sharp edge, which a blurred line does not have.
    """
    is_middling = (darkest >= _NOISE) & (brightest <= top - _NOISE)
    is_level = is_middling & (brightest - darkest <= brightest // 4)
    if not is_level.any():
        return False
    drops = scipy.ndimage.minimum_filter(darkest, _WINDOW) < darkest // 5
    rises = (
        scipy.ndimage.maximum_filter(brightest, _WINDOW) - brightest
        > 3 * (brightest - darkest) + 64
    )
    return bool((is_level & (drops | rises)).any())
