"""Opening one split of a data set, with combinations of factors held out of training."""

import functools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from slotkit import options
from slotkit._utils.code_hashes import code_hash
from slotkit._utils.errors import SlotkitError, unknown
from slotkit.config import construction
from slotkit.config.merging import Overrides
from slotkit.config.schema import Source, read_config
from slotkit.data import hold_out_rules
from slotkit.data.dataset import Dataset, TrueObject, Truth

_SPLITS = ("train", "val", "test")
_VALIDATION_SHARE = 0.05
_COPIED_ATTRIBUTES = (
    "max_objects",
    "has_background",
    "unreadable",
    "channels",
    "balanced_by",
    "periods",
    "origin",
    "split_name",
)
_ITEMS: ContextVar[Any] = ContextVar("items", default=None)


@contextmanager
def providing(items: Any) -> Iterator[None]:
    """Hand a torch `Dataset`, which no config can hold, to any data set that asks for `_items`."""
    token = _ITEMS.set(items)
    try:
        yield
    finally:
        _ITEMS.reset(token)


def open_dataset(source: Source, split: str | None = None, overrides: Overrides = ()) -> Dataset:
    """Open a split of a config's data set, as training and scoring see it.

    Args:
        source: A recipe, a run, or a config.
        split: Its name, or None for the images to train on.
        overrides: Changes to the config, such as `["data.root=VOCdevkit"]`.
    """
    config = read_config(source, overrides)
    spec = dict(config.data)
    hold_out = spec.pop(construction.HOLD_OUT, None)
    sizes = {"split": split, "image_size": config.model.image_size, "void": config.eval.void}
    dataset: Dataset = construction.construct(
        "dataset", spec, sizes | {"_items": _ITEMS.get()}, "data"
    )
    settings = {key: value for key, value in spec.items() if key != "root"}
    dataset.origin = f"{code_hash([type(dataset)])} {settings} {split} {config.model.image_size}"
    has_splits = "split" in options.keywords(type(dataset))
    if hold_out is not None or (not has_splits and dataset.factors) or dataset.redundant:
        rule = None if hold_out is None else _hold_out_rule(dataset, hold_out)
        indices = _split_indices(dataset, rule, split or "train", has_splits)
        dataset = Selection(dataset, indices, rule)
    if not len(dataset):
        raise SlotkitError(f"The data set '{spec['name']}' has no images in this split.")
    return dataset


def split_number(split: str | None) -> int:
    """0 for the images to train on, 1 for `val` and 2 for `test`. Other names are refused."""
    if (split := split or "train") not in _SPLITS:
        raise unknown("split", split, _SPLITS)
    return _SPLITS.index(split)


def _hold_out_rule(dataset: Dataset, hold_out: str) -> str:
    if not dataset.factors:
        raise SlotkitError("This data set has no factors, so data.hold_out cannot apply to it.")
    if hold_out_rules.is_rule(hold_out):
        return hold_out
    if hold_out not in dataset.conditions:
        error = unknown("condition in data.hold_out:", hold_out, dataset.conditions)
        raise SlotkitError(f"{error} Or write a rule on the factors {', '.join(dataset.factors)}.")
    return dataset.conditions[hold_out]


def _split_indices(dataset: Dataset, rule: str | None, split: str, has_splits: bool) -> np.ndarray:
    """The indices of the images in `split`, after the hold-out rule is applied."""
    if not has_splits and _SPLITS[split_number(split)] == "test" and rule is None:
        raise SlotkitError("Nothing is held out, so there is no test split. Set data.hold_out.")
    factors, none = dataset.factors, np.zeros(len(dataset), dtype=bool)
    held = hold_out_rules.matches(rule, factors) if rule else none
    dropped = hold_out_rules.matches(dataset.redundant, factors) if dataset.redundant else none
    if rule and len(np.unique(held[~dropped])) < 2:
        amount = "every" if held[~dropped].any() else "no"
        raise SlotkitError(f"data.hold_out is '{rule}', which {amount} image meets.")
    if split == "test" and rule:
        return np.flatnonzero(held & ~dropped)
    kept = ~held & ~dropped
    if has_splits:
        return np.flatnonzero(kept)
    order = np.random.RandomState(0).permutation(len(dataset))
    order = order[kept[order]]
    cut = max(1, round(_VALIDATION_SHARE * len(order)))
    return np.sort(order[:cut] if split == "val" else order[cut:])


class Selection(Dataset):
    """A subset of another data set's images."""

    def __init__(self, whole: Dataset, rows: np.ndarray, held_out: str | None) -> None:
        self._whole, self._rows, self.held_out = whole, rows, held_out
        self.ids = [whole.ids[row] for row in rows.tolist()]
        for fact in _COPIED_ATTRIBUTES:
            setattr(self, fact, getattr(whole, fact))

    @functools.cached_property
    def factors(self) -> dict[str, np.ndarray]:  # type: ignore[override]
        return {name: column[self._rows] for name, column in self._whole.factors.items()}

    def training_subset(self, count: int) -> np.ndarray:
        """Leave out each image that looks exactly like one that is held out."""
        indices = self.subset(count)
        if self.held_out and (twins := self._whole.look_alikes(self._rows[indices])):
            return indices[~hold_out_rules.matches(self.held_out, twins, checked=True)]
        return indices

    def inputs(self, indices: Sequence[int], views: Sequence[int]) -> Tensor:
        return self._whole.inputs(self._rows[list(indices)].tolist(), views)

    def truth(self, indices: Sequence[int], size: int) -> Truth:
        return self._whole.truth(self._rows[list(indices)].tolist(), size)

    def size(self, index: int) -> tuple[int, int] | None:
        return self._whole.size(int(self._rows[index]))

    def whole(self, index: int) -> Tensor | Path:
        return self._whole.whole(int(self._rows[index]))

    def whole_truth(self, index: int) -> Truth:
        return self._whole.whole_truth(int(self._rows[index]))

    def true_objects(self, index: int) -> Iterator[TrueObject]:
        return self._whole.true_objects(int(self._rows[index]))

    def digest(self, index: int) -> str:
        return f"{type(self._whole).__qualname__} {self._whole.digest(int(self._rows[index]))}"

    def content_hash(self, indices: np.ndarray) -> str:
        return self._whole.content_hash(self._rows[indices])
