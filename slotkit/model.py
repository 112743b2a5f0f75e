"""The `Model` class, with `segment`, `objects`, `track` and `save`; and `build`."""

from collections.abc import Iterable, Iterator, Sequence
from os import PathLike
from types import MappingProxyType
from typing import Any, Self, cast

import torch

from slotkit import weights
from slotkit._utils.errors import SlotkitError
from slotkit.config.construction import Spec
from slotkit.config.merging import merge
from slotkit.config.schema import Config, read_config
from slotkit.layers import quick_hash
from slotkit.pipeline import Pipeline
from slotkit.registry import available, installed
from slotkit.runs.card import write_card
from slotkit.runs.folder import Run
from slotkit.runs.provenance import sources_of
from slotkit.segmentation.folders import Paths, is_batch, plan, results_of, write_results
from slotkit.segmentation.object_search import ObjectSearch
from slotkit.segmentation.objects import Objects
from slotkit.segmentation.segmenter import Photo, Segmenter
from slotkit.tracking.tracker import Tracker, frames_of

_DEFAULT: Spec = MappingProxyType({})


class Model(Pipeline):
    """A slot model. Make one with [`build`][slotkit.build] or [`load`][slotkit.load].

    Attributes:
        config: Everything that it was built from.
        encoder: Images to tokens.
        after_encoder: The stages that change those tokens, by name.
        prior: Initial slots.
        grouper: Tokens to slots and masks.
        after_grouper: The stages that change those, by name.
        predictor: One frame's slots to the next frame's initial ones, or None.
        decoder: Slots to a reconstruction, or None.
        target: The kind of thing that is reconstructed.
        sizes: What the parts' constructors could ask for, by name.
    """

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        # Hashes of the weights files that this model was loaded from or saved to.
        self.lineage: set[str] = set()
        self.mark_untrained()

    def segment(
        self,
        photos: Photo | Sequence[Photo],
        *,
        out: str | PathLike[str] | None = None,
        num_slots: int | None = None,
        refine: bool = True,
    ) -> Any:
        """Label each pixel of whole photos with its slot.

        Args:
            photos: A path, a PIL image, a `3 H W` tensor or an `H W 3` array; a list or a batch
                of them; or a folder.
            out: Stream the results to files in this folder, as [`segment`][slotkit.segment] does.
            num_slots: The most segments in a photo; by default the model's own number.
            refine: Snap the masks to the photo's edges.

        Returns:
            `H W` bytes at the photo's own upright size: a list for a list, and `B H W` for a batch.
                A folder gives an iterator of `(path, labels)`, and a warning for each broken
                photo. With `out`, a [`Segmented`][slotkit.Segmented].
        """
        if out is None:
            labels = results_of(Segmenter(self, num_slots, refine), photos)
            return torch.stack(labels) if is_batch(photos) else labels
        return write_results(Segmenter(self, num_slots, refine), plan(cast(Paths, photos), out))

    def objects(
        self,
        photos: Photo | Sequence[Photo],
        *,
        zoom: int | None = None,
        num_slots: int | None = None,
        refine: bool = True,
    ) -> Any:
        """Find the objects in whole photos: a mask, a box, a score and an embedding for each.

        Args:
            photos: Whatever [`segment`][slotkit.Model.segment] takes.
            zoom: Take up to this many zoomed views of a photo, as far as it has the pixels for
                them. Each costs as much as the whole view. By default up to 20 are taken, and only
                where there seem to be small objects.
            num_slots: How many slots to run with; by default as many as the config's `finder` asks.
            refine: Snap the masks to the photo's edges.

        Returns:
            [`Objects`][slotkit.Objects]; a list of them for a list or a batch; and for a folder, an
                iterator of `(path, objects)`.
        """
        return results_of(ObjectSearch(self, num_slots, refine, zoom), photos)

    def track(
        self,
        frames: str | PathLike[str] | Iterable[Photo],
        *,
        num_slots: int | None = None,
        refine: bool = True,
    ) -> Iterator[Objects]:
        """Follow objects through a video, and yield each frame's with steady `ids`.

        A frame is read only when its result is asked for, so it suits a live stream.

        Args:
            frames: A video file, a folder of frames, or any iterable of photos.
            num_slots: How many slots to run with; by default as many as the config's `finder` asks.
            refine: Snap the masks to the frames' edges.
        """
        return map(Tracker(self, num_slots, refine), frames_of(frames))

    def save(self, folder: str | PathLike[str]) -> None:
        """Write the config, weights and a model card to a folder that [`load`][slotkit.load] opens.

        It refuses a folder that holds a run with another config, or trained weights that this
        model did not come from.
        """
        run = Run(folder)
        run.check_holds(self.config)
        weights.rehash_frozen(self)
        self.store_what_a_rebuild_lacks()
        is_trained = self._is_trained()
        if run.exists() and run.would_lose_training(self.lineage, is_trained):
            raise SlotkitError(
                f"{run.folder} holds trained weights that this model did not come from. "
                "Choose another folder."
            )
        run.claim(self.config)
        if not run.holds_weights_of(self):  # rewriting them would lose their training step
            run.write_weights(self)
        run.note(sources=run.record().get("sources", {}) | sources_of(self), is_trained=is_trained)
        self.lineage.add(run.weights_hash())
        write_card(run)

    def mark_untrained(self) -> None:
        self._untrained = self._parameters_hash()

    def store_what_a_rebuild_lacks(self) -> None:
        # A `Frozen` module may have random weights, which loading would not draw again.
        frozen = {k: m for k, m in weights.unchanged_frozen(self).items() if not m.is_from_file}
        rebuilt = weights.unchanged_frozen(seeded_model(self.config)) if frozen else {}
        for name, module in frozen.items():
            if module.original != rebuilt[name].original:
                module.original = ""

    def _is_trained(self) -> bool:
        return self._parameters_hash() != self._untrained

    def _apply(self, fn: Any, recurse: bool = True) -> Self:
        # Casting changes the weights' hash, but it is no training.
        is_cast_only = fn(self._anchor).dtype != self.dtype and not self._is_trained()
        super()._apply(fn, recurse)
        if is_cast_only:
            self.mark_untrained()
        return self

    def _parameters_hash(self) -> str:
        stored = weights.own_state(self)
        return quick_hash(p for name, p in self.named_parameters() if name in stored)


def seeded_model(config: Config) -> Model:
    """The untrained model of `config`, the same every time."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(config.seed)
        return Model(config)


def build(
    grouper: Spec,
    *,
    encoder: Spec = _DEFAULT,
    prior: Spec = _DEFAULT,
    decoder: Spec | None = _DEFAULT,
    num_slots: int | None = None,
    slot_dim: int | None = None,
    image_size: int | None = None,
    loss_weights: dict[str, float] | None = None,
    after_encoder: Spec | None = None,
    after_grouper: Spec | None = None,
    predictor: Spec | None = None,
) -> Model:
    """Build an untrained model. Each part is a name, or a dict of its `name` and options.

    On plain `"dino"` tokens, the defaults are ones that learn in a few hundred steps of Adam:
    centred tokens, the `"farthest"` prior, slots of width 32, and a small `"transformer"` if you
    name that decoder. `model.config` has them all.

    Args:
        grouper: For example `"psa_proj"` or `{"name": "psa", "iterations": 5}`. Or a recipe's
            name, such as `"voc_dinosaur"`, whose settings then replace the defaults below.
        encoder: `"dino"` by default.
        prior: `"gaussian"` with any other encoder.
        decoder: `"mlp"` by default; None for a model that only groups.
        num_slots: How many slots an image gets; 6 by default.
        slot_dim: The slots' width. With any other encoder it is 256 by default, or the tokens'
            width where the encoder does not project them.
        image_size: The side of the square images that it trains on; 224 by default.
        loss_weights: A factor for each named loss; 1 for the others.
        after_encoder: A stage's name, or stages' options by name: `{"diffusion": {"steps": 20}}`.
        after_grouper: The same for the grouper, as `"trim"`.
        predictor: For clips, the part that carries slots from frame to frame; by default none.

    Raises:
        SlotkitError: For an unknown name or option, or parts that cannot work together.
    """
    given: dict[str, Any] = {"encoder": encoder, "prior": prior, "loss_weights": loss_weights}
    given |= {"num_slots": num_slots, "slot_dim": slot_dim, "image_size": image_size}
    given |= {"after_encoder": after_encoder, "after_grouper": after_grouper}
    given |= {"decoder": "none" if decoder is None else decoder, "predictor": predictor}
    given = {key: x for key, x in given.items() if x is not None and x is not _DEFAULT}
    if grouper in available("recipe") and grouper not in available("grouper"):
        return Model(read_config({"base": grouper, "model": given}))
    given["grouper"] = grouper
    return Model(read_config({"model": merge(installed().defaults["build"](given), given)}))
