"""Contract checks for plug-ins' parts. Each builds a small part, and raises if it misbehaves.

A part is given as to `build`: a name, or a dict of its `name` and options.
"""

import math
import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import attrs
import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree

from slotkit import weights
from slotkit.config import construction
from slotkit.config.construction import Spec
from slotkit.images.photos import as_floats
from slotkit.layers import to_map
from slotkit.parts.kinds import Encoder
from slotkit.parts.records import Features, Grouping, Layout
from slotkit.parts.target import Target

_IMAGES, _SLOTS, _WIDTH, _GRID = 3, 4, 16, (8, 12)
_LAYOUT = Layout(
    feature_dim=_WIDTH, grid=_GRID, target_dim=8, target_grid=_GRID, target_kind="tokens"
)


class ContractError(AssertionError):
    """A part does not keep the promises of its kind."""


def random_inputs(encoder: Encoder, count: int, image_size: int) -> Tensor:
    """Random inputs of the kind that `encoder` takes."""
    return Target.named(encoder.layout.target_kind).random_inputs(encoder.layout, count, image_size)


def check_encoder(spec: Spec, image_size: int = 32) -> None:
    """Check sizes against `layout`, gradients, batch independence and `precompute`."""
    with _checking("encoder", spec, image_size=image_size) as encoder:
        images = random_inputs(encoder, _IMAGES, image_size)
        encoder.fit([encoder.precompute(images, {})])
        features, layout = encoder(images), encoder.layout
        _require(isinstance(features, Features), "it must return slotkit.Features")
        _require(tuple(features.grid) == layout.grid, "its grid differs from its layout's")
        _check_tokens(features, layout)
        _check_shape(features.target, (_IMAGES, layout.target_dim, *layout.target_grid), "target")
        _check_extras(encoder, features, _IMAGES)
        _check_gradients(encoder, features.tokens, features.target, *features.losses.values())
        _check_per_image(encoder, lambda rows: encoder(images[rows]).tokens)
        staged = encoder.finish(images, encoder.precompute(images, {})).tokens
        _require(_close(staged, encoder(images).tokens), "finish(precompute) differs from forward")


def check_prior(spec: Spec) -> None:
    """Check shapes, gradients, and that in evaluation an image's slots ignore its batch."""
    with _checking("prior", spec) as prior:
        features = _features()
        slots = prior(features, _SLOTS)
        _check_shape(slots, (_IMAGES, _SLOTS, _WIDTH), "slots")
        _check_gradients(prior, slots)
        _check_per_image(prior, lambda rows: prior(_rows(features, rows), _SLOTS))


def check_grouper(spec: Spec) -> None:
    """Check shapes, masks, gradients and batch independence, with hard inputs and precisions."""
    with _checking("grouper", spec) as grouper:
        features, start = _features(), torch.randn(_IMAGES, _SLOTS, _WIDTH)
        tokens = features.tokens
        for case, (hard_tokens, hard_start) in {
            "random tokens": (tokens, start),
            "tokens × 100": (tokens * 100, start),
            "tokens of zero": (tokens * 0, start),
            "equal tokens": (tokens[:, :1].expand_as(tokens), start),
            "an empty slot": (tokens, torch.cat([start[:, :1] + 100, start[:, 1:]], dim=1)),
            "one image": (tokens[:1], start[:1]),
        }.items():
            with _prefixed(f"on {case}"):
                _check_grouping(grouper, hard_tokens, hard_start)
        for dtype in (torch.bfloat16, torch.float16):
            with _prefixed(f"under autocast to {dtype}"), torch.autocast("cpu", dtype):
                _check_grouping(grouper, tokens.to(dtype), start)
        _check_per_image(grouper, lambda rows: grouper(_rows(features, rows), start[rows]).slots)
    with _checking("grouper", spec, num_slots=1) as grouper, _prefixed("with one slot"):
        _check_grouping(grouper, tokens, start[:, :1])


def check_decoder(spec: Spec, grouper: Spec | None = None) -> None:
    """Check shapes, masks, gradients, batch independence and `generate`.

    For a decoder that needs extras, name a `grouper` that gives them.
    """
    extras = {}
    if grouper is not None:
        with _checking("grouper", grouper) as giver, torch.no_grad():
            extras = giver(_features(), torch.randn(_IMAGES, _SLOTS, _WIDTH)).extras
    with _checking("decoder", spec) as decoder:
        features, slots = _features(), torch.randn(_IMAGES, _SLOTS, _WIDTH, requires_grad=True)
        masks = torch.randn(_IMAGES, _SLOTS, *_GRID).softmax(dim=1)
        grouping = Grouping(slots=slots, masks=masks, extras=extras)
        _require(
            set(decoder.needs) <= extras.keys(), "it needs extras: name a grouper that gives them"
        )

        def decode(rows: slice = slice(None)) -> Any:
            return decoder(_rows(grouping, rows), _rows(features, rows))

        decoding = decode()
        _check_gradients(decoder, decoding.reconstruction, *decoding.losses.values())
        _require(slots.grad is not None, "no gradient reaches the slots")
        _check_per_image(decoder, lambda rows: decode(rows).reconstruction)
        for decoding in (decode(), decoder.generate(slots)):
            _check_shape(decoding.reconstruction, features.target.shape, "reconstruction")
            if decoding.masks is not None:
                _check_masks(decoding.masks, (_IMAGES, _SLOTS, *decoding.masks.shape[-2:]))


def check_predictor(spec: Spec) -> None:
    """Check shapes, gradients and batch independence, with empty and spare slots too."""
    with _checking("predictor", spec) as predictor:
        masks = torch.randn(_IMAGES, _SLOTS, *_GRID).softmax(dim=1)
        grouping = Grouping(slots=torch.randn(_IMAGES, _SLOTS, _WIDTH), masks=masks)
        active = (torch.arange(_SLOTS) > 0).expand(_IMAGES, -1)
        emptied = attrs.evolve(grouping, masks=masks * active[..., None, None], active=active)
        for case, (previous, count) in {
            "all slots in use": (grouping, _SLOTS),
            "an empty slot": (emptied, _SLOTS),
            "spare slots": (grouping, _SLOTS + 2),
        }.items():
            given = ((_features(), previous), _features(), torch.randn(_IMAGES, count, _WIDTH))
            with _prefixed(f"with {case}"):
                _check_shape(start := predictor(*given), (_IMAGES, count, _WIDTH), "slots")
                _check_gradients(predictor, start)
        _check_per_image(predictor, lambda rows: predictor(*_rows(given, rows)))


def check_stage(kind: str, spec: Spec) -> None:
    """Check shapes, gradients and batch independence. `kind` is the stage's config key."""
    with _checking(kind, spec) as stage:
        count = _SLOTS + getattr(stage, "spare_slots", 0)
        features, masks = _features(), torch.randn(_IMAGES, count, *_GRID).softmax(dim=1)
        grouping = Grouping(slots=torch.randn(_IMAGES, count, _WIDTH), masks=masks)
        given = (features, {}) if kind == "after_encoder" else (grouping, features)
        result = stage(*given)
        if isinstance(result, Features):
            layout = attrs.evolve(_LAYOUT, **stage.resized)
            _check_tokens(result, layout)
        else:
            _check_masks(result.masks, (_IMAGES, _SLOTS, *result.masks.shape[2:]))
        main = operator.attrgetter("tokens" if kind == "after_encoder" else "masks")
        _check_extras(stage, result, _IMAGES)
        outputs = (*result.losses.values(), *result.extras.values())
        _check_gradients(stage, main(result), getattr(result, "slots", features.target), *outputs)
        _check_per_image(stage, lambda rows: main(stage(*_rows(given, rows))))


def check_refiner(spec: Spec) -> None:
    """Check masks and batch independence, on flat, tiny and wide images too."""
    with _checking("refiner", spec) as refiner:
        masks = torch.randn(_IMAGES, _SLOTS, *_GRID).softmax(dim=1)
        images = torch.rand(_IMAGES, 3, 32, 48)
        for hard_images in (images, images * 0, images[..., :1, :1], images[..., :2, :]):
            refined = refiner(hard_images, masks)
            _check_masks(refined, (_IMAGES, _SLOTS, *refined.shape[-2:]))
        _check_per_image(refiner, lambda rows: refiner(images[rows], masks[rows]))


def check_dataset(spec: Spec, split: str | None = None) -> None:
    """Check ids, and that each view is the same every time and in any batch."""
    with _checking("dataset", spec, split=split) as dataset:
        _require(len(set(dataset.ids)) == len(dataset) > 0, "its ids must be unique")
        frames = [index for clip in dataset.clips.values() for index in clip]
        _require(frames in ([], [*range(len(dataset))]), "its clips must hold each frame, in order")
        indices = list(range(min(_IMAGES, len(dataset))))
        for view in (0, 1):
            inputs = as_floats(dataset.inputs(indices, [view] * len(indices)))
            if inputs.ndim != 3:  # a set of vectors is checked by its encoder
                _check_shape(inputs, (len(indices), 3, 32, 32), "inputs")
                _require(inputs.min() >= 0 and inputs.max() <= 1, "its inputs must lie in [0, 1]")
            alone = as_floats(dataset.inputs(indices[-1:], [view]))
            _require(_close(alone, inputs[-1:]), "a view changes from one call to the next")


def _check_grouping(grouper: Any, tokens: Tensor, start: Tensor) -> None:
    tokens, start = tokens.clone().requires_grad_(), start.clone().requires_grad_()
    features = attrs.evolve(_rows(_features(), slice(len(tokens))), tokens=tokens)
    grouping = grouper(features, start)
    _require(isinstance(grouping, Grouping), "it must return slotkit.Grouping")
    _check_shape(grouping.slots, start.shape, "slots")
    _check_masks(grouping.masks, (*start.shape[:2], *_GRID))
    if grouping.active is not None:
        _check_shape(grouping.active, start.shape[:2], "active")
        _require(grouping.active.any(dim=1).all(), "each image needs an active slot")
        _require(
            not grouping.masks[~grouping.active].any(), "an inactive slot's mask must be empty"
        )
    _check_extras(grouper, grouping, len(start))
    outputs = (*grouping.losses.values(), *grouping.extras.values())
    _check_gradients(grouper, grouping.slots, grouping.masks, *outputs)
    _require(
        start.grad is not None or not grouper.trains_prior,
        "no gradient reaches the initial slots: if that is meant, set trains_prior = False",
    )
    for gradient in (tokens.grad, start.grad):
        _require(gradient is None or gradient.isfinite().all(), "an input's gradient is not finite")


@contextmanager
def _checking(kind: str, spec: Spec, **sizes: Any) -> Iterator[Any]:
    usual = {"image_size": 32, "num_slots": _SLOTS, "slot_dim": _WIDTH}
    if kind != "encoder":
        usual |= attrs.asdict(_LAYOUT)
    name = construction.resolve(kind, spec, kind)["name"]
    with (
        torch.random.fork_rng(devices=[]),
        _prefixed(f"The {kind} '{name}' breaks its contract"),
    ):
        torch.default_generator.manual_seed(0)
        yield construction.construct(kind, spec, usual | sizes, kind)


@contextmanager
def _prefixed(context: str) -> Iterator[None]:
    try:
        yield
    except ContractError as breach:
        raise ContractError(f"{context}: {breach}") from None


def _features() -> Features:
    tokens = torch.randn(_IMAGES, _GRID[0] * _GRID[1], _WIDTH)
    return Features(
        tokens=tokens,
        grid=_GRID,
        inputs=torch.rand(_IMAGES, 3, 32, 32),
        target=to_map(tokens[..., : _LAYOUT.target_dim], _GRID),
    )


def _rows(records: Any, rows: slice) -> Any:
    return pytree.tree_map_only(Tensor, lambda values: values[rows], records)


def _check_extras(part: Any, result: Any, images: int) -> None:
    for name in part.gives:
        _require(name in result.extras, f"it lists {name} in gives, but not in its extras")
        _check_shape(result.extras[name], (images, *result.extras[name].shape[1:]), name)


def _require(holds: object, breach: str) -> None:
    if not holds:
        raise ContractError(breach)


def _close(a: Tensor, b: Tensor) -> bool:
    return torch.allclose(a, b, rtol=1e-3, atol=1e-3)


def _check_shape(values: Tensor, shape: tuple[int, ...], name: str) -> None:
    _require(values.shape == shape, f"{name} must be {tuple(shape)}, not {tuple(values.shape)}")
    _require(values.isfinite().all(), f"{name} must be finite")


def _check_tokens(features: Features, layout: Layout) -> None:
    _check_shape(features.tokens, (_IMAGES, math.prod(layout.grid), layout.feature_dim), "tokens")


def _check_masks(masks: Tensor, shape: tuple[int, ...]) -> None:
    _check_shape(masks, shape, "masks")
    holds = masks.min() >= 0 and masks.float().sum(dim=1).max() <= 1.02
    _require(holds, "masks must not be negative, and must sum to at most 1 over slots")


def _check_gradients(part: nn.Module, *outputs: Tensor) -> None:
    part.zero_grad()
    total = torch.stack([(values.float() * torch.rand(values.shape)).mean() for values in outputs])
    if total.requires_grad:
        total.sum().backward()
    for name, parameter in part.named_parameters():
        if parameter.requires_grad:
            gradient = parameter.grad
            _require(
                gradient is not None and gradient.isfinite().all(), f"{name} has no finite gradient"
            )


def _check_per_image(part: nn.Module, result: Callable[[slice], Tensor]) -> None:
    """In evaluation, an image's result must not depend on its batch, and no weight may change."""
    part.eval()
    before = weights.digest(weights.own_state(part))
    _require(
        _close(result(slice(None))[-1:], result(slice(-1, None))),
        "in evaluation, an image's result depends on its batch or on chance (use self.noise)",
    )
    _require(weights.digest(weights.own_state(part)) == before, "evaluation changes its weights")
