"""The base class of each kind of part, from the encoder to the loss."""

import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from slotkit._utils.noise import batch_noise, image_noise
from slotkit.parts.records import (
    Candidates,
    Decoding,
    Features,
    Grouped,
    Grouping,
    Layout,
    Output,
    Tensors,
)
from slotkit.parts.target import Target


class Part(nn.Module, ABC):
    """A module that the registry can build.

    Its constructor takes keywords. slotkit fills in those named `image_size`, `num_slots` or
    `slot_dim`, those named after a field of [`Layout`][slotkit.Layout], and (in a decoder)
    `leaves_ground`. The others are the part's options. The constructor raises `SlotkitError` for
    sizes that it cannot work with.

    Attributes:
        replayable: Set it if, in training, `forward` launches the same work on the device for
            every batch: it reads no tensor's value, copies none from the CPU, and keeps no count.
            When all parts set it, training on CUDA replays each step as one graph. A subclass
            must set it again.
        gives: The names of the `extras` that it adds to its result.
        needs: The names of the `extras` that it reads. A model in which no earlier part gives
            them is refused when it is built.
        depths: For each of its pretrained modules that train, by name, how many blocks follow
            it. `train.block_decay` lowers its rate once for each.
        export_obstacle: Why it cannot be exported to ONNX, if it cannot.
    """

    kind: ClassVar[str]
    replayable: bool = False
    gives: tuple[str, ...] = ()
    needs: tuple[str, ...] = ()
    depths: Mapping[str, int] = MappingProxyType({})
    export_obstacle: str | None = None
    _noise_offset: ClassVar[int]

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        # Each kind of part adds its own offset to the seed, so that their noise differs. It is
        # computed here, since torch.compile cannot trace zlib.
        cls._noise_offset = zlib.crc32(getattr(cls, "kind", "").encode())

    def set_step(self, step: int) -> None:
        """Called before each training step, for a schedule. Keep its value in a buffer."""

    def noise(self, features: Features, *shape: int) -> Tensor:
        """Standard normal values, `B *shape`: fresh in training, fixed per image in evaluation."""
        if self.training:
            return batch_noise(torch.randn, (len(features.tokens), *shape), features.tokens.device)
        return image_noise(features.inputs, features.seed + self._noise_offset, shape)


class Precomputing(Part):
    """A part that may precompute work with frozen weights, which is cached for each crop."""

    def precompute(self, images: Tensor, shared: dict[Any, Any]) -> Tensors:
        """Do the work that needs no training. Each result has the batch as its first axis.

        Args:
            images: `B 3 H W`.
            shared: A dict that all parts get for this batch. Parts that use the same backbone
                store its results here, so that it runs once. The key `"precision"`, if present,
                names the precision that the work should run in.
        """
        return {}

    def fingerprint(self) -> str | None:
        """Text that changes whenever `precompute` would; None if there is nothing to cache."""
        return None

    def identity(self) -> str | None:
        """The class's name and the fingerprint. Parts with equal identities give equal results."""
        fingerprint = self.fingerprint()
        return None if fingerprint is None else f"{type(self).__qualname__} {fingerprint}"

    def precompute_once(self, images: Tensor, shared: dict[Any, Any]) -> Tensors:
        """Call `precompute`, unless `shared` already holds the result of an identical part."""
        if (identity := self.identity()) is None:
            return self.precompute(images, shared)
        if (identity, id(images)) not in shared:
            self.share(self.precompute(images, shared), images, shared)
        return shared[identity, id(images)][0]

    def share(self, precomputed: Tensors, images: Tensor, shared: dict[Any, Any]) -> None:
        """Leave a result where `precompute_once` finds it."""
        # Keep `images` alive, so that Python cannot reuse its id.
        shared[self.identity(), id(images)] = (precomputed, images)


class Encoder(Precomputing):
    """Turns images into tokens, and says what to reconstruct.

    Attributes:
        layout: The sizes of its output, set by the constructor.
        size_step: Set it if the encoder takes any image whose sides are multiples of it.
            `segment` then keeps a photo's shape, and otherwise squeezes it into a square.
    """

    kind = "encoder"
    layout: Layout
    size_step: int | None = None

    @abstractmethod
    def forward(self, images: Tensor) -> Features:
        """Encode `B 3 H W` floats in [0, 1]. The encoder normalises them itself."""

    def finish(self, images: Tensor, precomputed: Tensors) -> Features:
        """Compute the features from the result of `precompute`, with the trainable layers."""
        return self(images)

    def fit(self, batches: Iterable[Tensors]) -> None:
        """Set buffers from `precompute`'s results on training images, before the first step."""

    def to_inputs(self, targets: Tensor) -> Tensor:
        """Convert a reconstruction into an input, such as an image. The default asks the target."""
        return Target.named(self.layout.target_kind).to_inputs(targets)


class FeatureStage(Part):
    """Changes any encoder's features. A config lists such stages under `model.after_encoder`.

    Attributes:
        resized: The fields of [`Layout`][slotkit.Layout] that it changes, with their new values.
        trains_encoder: False if no gradient reaches the encoder, which is then frozen.
    """

    kind = "after_encoder"
    resized: Mapping[str, Any] = MappingProxyType({})
    trains_encoder: bool = True

    @abstractmethod
    def forward(self, features: Features, precomputed: Tensors) -> Features:
        """The new features. The first stage also gets the encoder's `precomputed` tensors."""

    def precompute(self, images: Tensor, precomputed: Tensors) -> Tensors:
        """Compute more tensors from the encoder's precomputed ones. The trainer may cache them.

        They are added to the `precomputed` that `forward` gets. `forward` must also work when they
        are absent.
        """
        return {}

    def fingerprint(self) -> str | None:
        """Text that changes whenever `precompute` would; None if there is nothing to cache."""
        return None


class Prior(Part):
    """Gives the initial slots."""

    kind = "prior"

    @abstractmethod
    def forward(self, features: Features, num_slots: int) -> Tensor:
        """Initial slots, `B K S`. Take any randomness from `self.noise`."""


class Grouper(Part):
    """Groups the tokens into slots, and gives a mask for each slot.

    Attributes:
        trains_prior: False if no gradient reaches the initial slots. `build` then freezes the
            prior.
        leaves_ground: True if its masks sum to less than 1, so that the background belongs to
            no slot. Decoders then draw the slots over a background of zero.
        has_masks: False if it does not attend, and its masks are merely uniform. The
            decoder's are then the only ones that are scored and shown.
    """

    kind = "grouper"
    trains_prior: bool = True
    leaves_ground: bool = False
    has_masks: bool = True

    @abstractmethod
    def forward(self, features: Features, slots: Tensor) -> Grouping:
        """Refine the initial `slots`, `B K S`."""


class GroupingStage(Part):
    """Changes any grouper's result. A config lists such stages under `model.after_grouper`.

    Attributes:
        spare_slots: How many fewer slots it returns than it gets. The grouper runs with that many
            more than `num_slots`.
    """

    kind = "after_grouper"
    spare_slots: int = 0

    @abstractmethod
    def forward(self, grouping: Grouping, features: Features) -> Grouping:
        """The new grouping. Make it with `attrs.evolve`, so that its other fields stay."""


class Predictor(Part):
    """Turns one frame's grouping into the next frame's initial slots."""

    kind = "predictor"

    @abstractmethod
    def forward(self, previous: Grouped, features: Features, fresh: Tensor) -> Tensor:
        """The initial slots for `features`, shaped as `fresh`, which are the prior's.

        Slot `k` should follow slot `k` of `previous`. Where a stage merges spare slots, `fresh` has
        more slots than `previous`.
        """


class Decoder(Part):
    """Reconstructs the target from slots.

    Attributes:
        reads_target: True if `forward` sees the target, as an autoregressive decoder does.
            Reconstructions that are scored then come from `generate`.
        skips_inactive: True if it leaves inactive slots out. `generate` then takes `active` too.
    """

    kind = "decoder"
    reads_target: bool = False
    skips_inactive: bool = False

    @abstractmethod
    def forward(self, grouping: Grouping, features: Features) -> Decoding:
        """Decode at the size of `features.target`."""

    @abstractmethod
    def generate(self, slots: Tensor) -> Decoding:
        """Decode `B K S` slots with no target, at the size that the model was built for."""


class Refiner(Part):
    """Sharpens any model's masks with the image's own detail. It has nothing to train."""

    kind = "refiner"

    @abstractmethod
    def forward(self, images: Tensor, masks: Tensor) -> Tensor:
        """`B K` masks of any size, from `B 3 H W` images and `B K h w` masks that span them."""


class Finder(Part):
    """Turns any model's masks into objects with scores, and leaves the background out.

    Attributes:
        slots: How many slots the model runs with for it; by default the model's own number.
    """

    kind = "finder"
    slots: int | None = None

    @abstractmethod
    def forward(self, masks: Tensor, extras: Tensors) -> Candidates:
        """The objects in one image's `K h w` masks. The extras have no batch axis either."""


class Loss(Precomputing):
    """An extra training loss on the model's whole output. It is not saved with the model."""

    kind = "loss"

    @abstractmethod
    def forward(self, output: Output, precomputed: Tensors) -> Tensors:
        """Named scalars, already weighted, that the trainer adds to the model's loss.

        `precomputed` holds the results of its own `precompute`, and any augmentation's targets.
        """


class Augmentation(Precomputing):
    """Makes the scenes that a model trains on out of the training photos, on the CPU.

    A photo reaches it as a dict: the results of its `precompute`, and `inputs`, `3 H W` bytes. It
    is not saved with the model.

    Attributes:
        photo_size: The side at which it reads photos; by default the model's `image_size`.
    """

    kind = "augmentation"
    photo_size: int | None = None

    def survey(self, photos: Sequence[Tensors]) -> None:
        """Look through all the photos, before the first scene."""

    @abstractmethod
    def forward(
        self, photos: Sequence[Tensors], index: int, random: np.random.Generator
    ) -> Tensors:
        """A scene based on `photos[index]`. Take any randomness from `random`.

        Returns:
            `inputs`, as `3 H W` bytes, and targets for the losses, each of the same shape in every
                scene. Name the targets in `gives`.
        """
