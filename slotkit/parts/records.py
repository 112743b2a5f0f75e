"""The records that parts hand to each other: `Features`, `Grouping`, `Decoding` and `Output`.

Axes: `B` images, `N` tokens, `D` token width, `K` slots, `S` slot width, `h w` the token grid,
`H W` pixels, `C` the target's channels.

Treat the records as immutable, and change one with `attrs.evolve`. They are not frozen classes only
because `torch.compile` cannot create those.
"""

from typing import Any

import attrs
import torch
from torch import Tensor
from torch.utils import _pytree as pytree

Tensors = dict[str, Tensor]
"""Tensors by name."""


_NONE_YET: Any = None


@attrs.define(kw_only=True, eq=False)
class _Result:
    # Under torch 2.11, `torch.compile` cannot trace `attrs.Factory`, so None stands for {}.
    losses: Tensors = _NONE_YET
    extras: Tensors = _NONE_YET

    def __attrs_post_init__(self) -> None:
        self.losses, self.extras = self.losses or {}, self.extras or {}


@attrs.frozen(kw_only=True)
class Layout:
    """The sizes of an encoder's output at `image_size`. `build` hands them to the other parts.

    Attributes:
        feature_dim: The tokens' width, `D`.
        grid: The token grid, `(h, w)`.
        target_dim: The target's channels, `C`.
        target_grid: The target's height and width.
        target_kind: The name of a registered [`Target`][slotkit.Target], such as `"pixels"`.
    """

    feature_dim: int
    grid: tuple[int, int]
    target_dim: int
    target_grid: tuple[int, int]
    target_kind: str


@attrs.define(kw_only=True, eq=False)
class Features(_Result):
    """An encoder's result.

    Attributes:
        tokens: `B N D`, row by row.
        grid: `(h, w)`, with `h * w == N`.
        inputs: What the encoder was given: for most, images `B 3 H W`.
        target: What the decoder reconstructs, as a map: pixels `B 3 H W`, or tokens `B C h w`.
        seed: In evaluation, an image's noise depends only on this seed and on the image.
        previous: For a grouper whose slots come from a predictor: the last frame's grouping.
        losses: Named scalars to add to the model's loss.
        extras: Any other `B ...` tensors by name, which the core passes on unread.
    """

    tokens: Tensor
    grid: tuple[int, int]
    inputs: Tensor
    target: Tensor
    seed: int = 0
    previous: Grouping | None = None


@attrs.define(kw_only=True, eq=False)
class Grouping(_Result):
    """A grouper's result.

    Attributes:
        slots: `B K S`.
        masks: `B K h w`. They sum to at most 1 over slots; the remainder is background.
        means: `B K S`, the Gaussians' means. Set only if `slots` are samples from them.
        variances: `B K S`, where each slot is a Gaussian.
        weights: `B K`, the mixing weights, where the slots form a mixture.
        active: `B K`, true for the slots in use, where a grouper turns some off. Each image has
            at least one. The others have empty masks, and additive decoders skip them.
        losses: Named scalars to add to the model's loss.
        extras: Any other `B ...` tensors by name, which the core passes on unread.
    """

    slots: Tensor
    masks: Tensor
    means: Tensor | None = None
    variances: Tensor | None = None
    weights: Tensor | None = None
    active: Tensor | None = None

    @property
    def counts(self) -> Tensor:
        """How many slots each image uses, `B`."""
        if self.active is None:
            return torch.full(self.slots.shape[:1], self.slots.shape[1], device=self.slots.device)
        return self.active.sum(dim=1)


Grouped = tuple[Features, Grouping]
"""What `model.group` returns, and takes as the `previous` frame."""


@attrs.define(kw_only=True, eq=False)
class Decoding(_Result):
    """A decoder's result.

    Attributes:
        reconstruction: Shaped as the target. A decoder that trains on a sample of positions
            gives `B C 1 P` in training, with its own `reconstruction` loss and no masks.
        masks: `B K` maps of each slot's share, if the decoder has them.
        layers: `B K C H W`, each slot's own picture, if the decoder makes them.
        losses: Named scalars. Without one named `reconstruction`, the model takes the target's
            own loss.
        extras: Any other `B ...` tensors by name, which the core passes on unread.
    """

    reconstruction: Tensor
    masks: Tensor | None = None
    layers: Tensor | None = None


@attrs.define(kw_only=True, eq=False)
class Output:
    """A model's result.

    Attributes:
        features: The encoder's result.
        grouping: The grouper's result.
        decoding: The decoder's result, or None for a model without one.
        losses: Every part's losses by name, before weighting.
        loss: Their weighted sum.
        has_attention: False if the grouper has no masks of its own.
        frames: The number of frames in each clip, `T`. The records then have `B × T` images, clip
            by clip.
    """

    features: Features
    grouping: Grouping
    decoding: Decoding | None
    losses: Tensors
    loss: Tensor
    has_attention: bool = True
    frames: int = 1

    @property
    def slots(self) -> Tensor:
        """`B K S`."""
        return self.grouping.slots

    @property
    def masks(self) -> Tensors:
        """Soft masks by source: `attention` and `decoder`, where the model has them."""
        masks = {"attention": self.grouping.masks} if self.has_attention else {}
        if self.decoding is not None and self.decoding.masks is not None:
            masks["decoder"] = self.decoding.masks
        return masks


@attrs.define(kw_only=True, eq=False)
class Candidates:
    """A finder's result: the `n` objects of one image.

    Attributes:
        margins: `n h w` maps that span the image. Each is positive on its object and negative
            elsewhere, and crosses zero smoothly, so that it can be enlarged.
        scores: `n`, from 0 to 1.
        slots: `n`, the number of the slot that each came from.
    """

    margins: Tensor
    scores: Tensor
    slots: Tensor


def _register_as_pytree(record: type) -> None:
    """Register a record class with torch's pytrees, so that `torch.export` can return it."""
    names = list(attrs.fields_dict(record))
    pytree.register_pytree_node(
        record,
        lambda one: ([getattr(one, name) for name in names], None),
        lambda values, _: record(**dict(zip(names, values, strict=True))),
        serialized_type_name=f"slotkit.{record.__name__}",
        flatten_with_keys_fn=lambda one: (
            [(pytree.GetAttrKey(n), getattr(one, n)) for n in names],
            None,
        ),
    )


for _record in (Features, Grouping, Decoding, Output):
    _register_as_pytree(_record)
