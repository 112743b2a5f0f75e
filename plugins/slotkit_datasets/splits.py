"""The splits of data sets whose publishers name none."""

import slotkit

_SPLITS = ("train", "val", "test")


def split_number(split: str | None) -> int:
    """0 for the images to train on, 1 for `val` and 2 for `test`."""
    if (split := split or "train") not in _SPLITS:
        raise slotkit.unknown("split", split, _SPLITS)
    return _SPLITS.index(split)
