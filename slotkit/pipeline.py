"""`Pipeline`, the forward pass of every model: encoder, prior, grouper, decoder and any stages."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, cast

import attrs
import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree

from slotkit._utils.devices import explaining_out_of_memory
from slotkit._utils.errors import SlotkitError, unknown
from slotkit.config.construction import construct
from slotkit.config.schema import Config
from slotkit.layers import Frozen
from slotkit.parts.kinds import (
    Decoder,
    Encoder,
    FeatureStage,
    Grouper,
    GroupingStage,
    Precomputing,
    Predictor,
    Prior,
    Refiner,
)
from slotkit.parts.records import Features, Grouped, Grouping, Layout, Output, Tensors
from slotkit.parts.target import Target

DEFAULT_SLOT_DIM = 256
_CLIP_AXES = 5
_MODES_LOCK = threading.Lock()  # global, since a lock on the model would break `deepcopy`


class Pipeline(nn.Module):
    """The computation of a [`Model`][slotkit.Model], which adds saving and segmenting to it."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config, settings = config, config.model
        # This empty buffer follows `.to()`, and so gives the device and dtype even without any
        # weights.
        self._anchor: Tensor
        self.register_buffer("_anchor", torch.empty(0), persistent=False)
        self._evaluations, self._modes = 0, list[tuple[nn.Module, bool]]()
        self._extras: set[str] = set()
        self.sizes: dict[str, Any] = {
            "image_size": settings.image_size,
            "num_slots": settings.num_slots,
            "slot_dim": settings.slot_dim or DEFAULT_SLOT_DIM,
        }
        self.encoder: Encoder = self._construct(Encoder)
        if not isinstance(getattr(self.encoder, "layout", None), Layout):
            raise SlotkitError("An encoder's constructor must set self.layout to a slotkit.Layout.")
        self.sizes |= attrs.asdict(self.encoder.layout)
        self.after_encoder: Any = self._stages(FeatureStage)
        self.target = Target.named(self.sizes["target_kind"])
        self.sizes["slot_dim"] = settings.slot_dim or self.sizes["feature_dim"]
        self.prior: Prior = self._construct(Prior)
        self.grouper: Grouper = self._construct(Grouper)
        self.sizes["leaves_ground"] = self.grouper.leaves_ground
        self.after_grouper: Any = self._stages(GroupingStage)
        self.decoder: Decoder | None = self._construct(Decoder) if settings.decoder else None
        self.predictor: Predictor | None = (
            self._construct(Predictor) if settings.predictor else None
        )
        if not self.grouper.trains_prior:
            self.prior.requires_grad_(False)
        earlier: list[Any] = [self.encoder]
        for stage in cast(Any, self.after_encoder).values():
            if stage.fingerprint() is not None and (earlier[1:] or self.encoder.identity() is None):
                # Only a first stage after a cached encoder is cached. This one does its precomputed
                # work within every step, which a CUDA graph may be unable to replay.
                stage.replayable = False
            for part in earlier * (not stage.trains_encoder):
                part.requires_grad_(False)
            earlier.append(stage)

    def _stages(self, base: Any) -> nn.ModuleDict:
        keys = getattr(self.config.model, base.kind) or ()
        return nn.ModuleDict({key: self._construct(base, key) for key in keys})

    def _construct(self, base: Any, key: str | None = None) -> Any:
        spec, where = getattr(self.config.model, base.kind), f"model.{base.kind}"
        spec, where = (spec[key], f"{where}.{key}") if key else (spec, where)
        part, name = construct(base.kind, spec, self.sizes, where), f"{where} '{spec['name']}'"
        if not isinstance(part, base):
            raise SlotkitError(f"{name} must be a subclass of slotkit.{base.__name__}.")
        if missing := sorted(set(part.needs) - self._extras):
            raise SlotkitError(
                f"{name} needs {' and '.join(missing)}, which no part before it gives. "
                "Choose a part that does."
            )
        for frozen in part.modules():  # a constructor may load the weights after wrapping them
            if isinstance(frozen, Frozen):
                frozen.original = frozen.digest if frozen.is_from_file else frozen.rehash()
        self._extras |= set(part.gives)
        self.sizes |= part.resized if base is FeatureStage else {}
        return part

    @property
    def device(self) -> torch.device:
        """Where the model is."""
        return self._anchor.device

    @property
    def dtype(self) -> torch.dtype:
        """The type of its weights."""
        return self._anchor.dtype

    def background_slots(self, has_background: bool) -> int:
        """1 if the background needs a slot of its own, and otherwise 0."""
        return int(has_background and not self.grouper.leaves_ground)

    def require_float32(self) -> None:
        if self.dtype != torch.float32:
            raise SlotkitError(
                f"train and evaluate need float32 weights, not {self.dtype}. Call model.float(), "
                "and set train.precision or eval.precision instead."
            )

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        """A context in evaluation mode and without gradients. It restores each module's mode."""
        with _MODES_LOCK:
            # With several threads, the first to enter sets the modes, and the last to leave
            # restores them.
            if not self._evaluations:
                self._modes = [(module, module.training) for module in self.modules()]
                self.eval()
            self._evaluations += 1
        try:
            with torch.no_grad(), explaining_out_of_memory():
                yield
        finally:
            with _MODES_LOCK:
                self._evaluations -= 1
                if not self._evaluations:
                    for module, was_training in self._modes:  # parents come before their children
                        if module.training != was_training:
                            module.train(was_training)
                    self._modes = []

    def forward(
        self,
        images: Tensor,
        *,
        num_slots: int | None = None,
        precomputed: Tensors | None = None,
        previous: Grouped | None = None,
    ) -> Output:
        """Run every part.

        Args:
            images: `B 3 H W` floats in [0, 1]; or clips, `B T 3 H W`, whose results have `B × T`
                images.
            num_slots: Another number of slots than the model was built with.
            precomputed: The result of `precompute` for these images, so that it is not repeated.
            previous: The features and grouping of the frame before. A model without a predictor
                ignores them.
        """
        features, grouping = self.group(
            images, num_slots=num_slots, precomputed=precomputed, previous=previous
        )
        decoding = None if self.decoder is None else self.decoder(grouping, features)
        losses = features.losses | grouping.losses | (decoding.losses if decoding else {})
        if decoding is not None and "reconstruction" not in losses:
            losses["reconstruction"] = self.target.loss(decoding.reconstruction, features.target)
        return Output(
            features=features,
            grouping=grouping,
            decoding=decoding,
            losses=losses,
            loss=self._weighted_sum(losses, images.device),
            has_attention=self.grouper.has_masks,
            frames=images.shape[1] if images.ndim == _CLIP_AXES else 1,
        )

    def group(
        self,
        images: Tensor,
        *,
        num_slots: int | None = None,
        precomputed: Tensors | None = None,
        previous: Grouped | None = None,
    ) -> Grouped:
        """Run every part but the decoder. It takes the arguments of `forward`."""
        if not isinstance(images, Tensor):
            raise SlotkitError(
                f"A model takes a tensor of floats shaped B 3 H W, not {type(images).__name__}. "
                "For a path, a PIL image or an array, call model.segment."
            )
        is_clips = images.ndim == _CLIP_AXES
        features = self._encode(images.flatten(0, 1) if is_clips else images, precomputed)
        if not is_clips or self.predictor is None:
            return features, self._group_frame(features, num_slots, previous)
        groupings = []
        for frame in _frames_of(features, images.shape[1]):
            groupings.append(self._group_frame(frame, num_slots, previous))
            previous = frame, groupings[-1]
        return features, _as_clips(groupings)

    def masks_of(self, images: Tensor, **settings: Any) -> tuple[Tensor, Features, Grouping]:
        """The grouper's masks, or the decoder's if it has none. It takes `forward`'s arguments."""
        if self.grouper.has_masks:
            features, grouping = self.group(images, **settings)
            return grouping.masks, features, grouping
        output = self(images, **settings)
        if not output.masks:
            raise SlotkitError("Neither this model's grouper nor its decoder has masks.")
        return output.masks["decoder"], output.features, output.grouping

    def _encode(self, images: Tensor, precomputed: Tensors | None) -> Features:
        if self.after_encoder and not precomputed:
            precomputed = self.encoder.precompute(images, {})
        features = self.encoder.finish(images, precomputed) if precomputed else self.encoder(images)
        features = attrs.evolve(features, seed=self.config.seed)
        for stage in self.after_encoder.values():
            features, precomputed = stage(features, precomputed), {}
        return features

    def _group_frame(
        self, features: Features, num_slots: int | None, previous: Grouped | None
    ) -> Grouping:
        spare = sum(stage.spare_slots for stage in self.after_grouper.values())
        start = self.prior(features, (num_slots or self.config.model.num_slots) + spare)
        if previous is not None and self.predictor is not None:
            features = attrs.evolve(features, previous=previous[1])
            start = self.predictor(previous, features, start)
        grouping = self.grouper(features, start)
        grouping = attrs.evolve(grouping, extras=features.extras | grouping.extras)
        if features.previous and grouping.active is not None:
            # A slot that is turned off keeps its start, and so remembers an object that is hidden.
            slots = grouping.slots.where(grouping.active[..., None], start.to(grouping.slots.dtype))
            grouping = attrs.evolve(grouping, slots=slots)
        for stage in self.after_grouper.values():
            grouping = stage(grouping, features)
        return grouping

    def precomputing(self) -> dict[str, Precomputing]:
        """The parts whose precomputed work can be cached: the encoder and its first stage."""
        first = [_FirstStage(self.encoder, stage) for stage in self.after_encoder.values()][:1]
        return dict(zip(("encoder", "after_encoder"), [self.encoder, *first], strict=False))

    def precompute(self, images: Tensor, shared: dict[Any, Any]) -> Tensors:
        """Do all precomputed work on `images`, reusing and adding to the results in `shared`."""
        results = (part.precompute_once(images, shared) for part in self.precomputing().values())
        return {name: values for result in results for name, values in result.items()}

    def reconstruct(self, output: Output) -> Tensor:
        """The inputs as the model redraws them from their slots alone, `B 3 H W`."""
        if self.decoder is None or output.decoding is None:
            raise SlotkitError("This model has no decoder, so it reconstructs nothing.")
        seen = self.encoder.to_inputs(output.decoding.reconstruction)
        active = output.grouping.active
        return self.generate(output.slots, active) if self.decoder.reads_target else seen

    def generate(self, slots: Tensor, active: Tensor | None = None) -> Tensor:
        """Draw `B 3 H W` images from `B K S` slots, and from which of them are `active`."""
        decoder: Any = self.decoder
        if decoder is None:
            raise SlotkitError("This model has no decoder, so it draws nothing.")
        given = (slots, active) if decoder.skips_inactive else (slots,)
        return self.encoder.to_inputs(decoder.generate(*given).reconstruction)

    def _weighted_sum(self, losses: Tensors, device: torch.device) -> Tensor:
        factors = self.config.model.loss_weights or {}
        for name in factors:
            if name not in losses:
                raise unknown("loss in model.loss_weights:", name, losses)
        terms = (factors.get(name, 1.0) * value for name, value in losses.items())
        return sum(terms, torch.zeros((), device=device))


def _frames_of(features: Features, count: int) -> list[Features]:
    """The features of `B × T` images as those of `T` frames."""
    leaves, shape = pytree.tree_flatten(features)
    columns = [
        x.unflatten(0, (-1, count)).unbind(1) if isinstance(x, Tensor) and x.ndim else [x] * count
        for x in leaves
    ]
    return [pytree.tree_unflatten(frame, shape) for frame in zip(*columns, strict=True)]


def _as_clips(groupings: Sequence[Grouping]) -> Grouping:
    """The groupings of `T` frames as one of `B × T` images. Losses are averaged."""

    def joined(*values: Any) -> Any:
        if not isinstance(values[0], Tensor):
            return values[0]
        return (
            torch.stack(values, 1).flatten(0, 1) if values[0].ndim else torch.stack(values).mean()
        )

    return pytree.tree_map(joined, *groupings)


def build_refiner(config: Config) -> Refiner:
    sizes = {"image_size": config.model.image_size}
    return construct("refiner", config.refiner, sizes, "refiner").eval()


class _FirstStage(Precomputing):
    """The first stage's `precompute` as a function of images, so that it is cached separately."""

    def __init__(self, encoder: Encoder, stage: FeatureStage) -> None:
        super().__init__()
        self.encoder, self.stage = encoder, stage

    def precompute(self, images: Tensor, shared: dict[Any, Any]) -> Tensors:
        return self.stage.precompute(images, self.encoder.precompute_once(images, shared))

    def fingerprint(self) -> str | None:
        ours, encoders = self.stage.fingerprint(), self.encoder.identity()
        return ours and encoders and f"{encoders} {type(self.stage).__qualname__} {ours}"
