"""`Scenes`: the data set that an augmentation makes out of the training photos."""

import functools
import hashlib
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from slotkit._utils.code_hashes import code_hash
from slotkit._utils.errors import SlotkitError
from slotkit.config.schema import Config, read_config
from slotkit.data.dataset import INPUTS, Dataset
from slotkit.data.loader import BatchLoader
from slotkit.data.splits import open_dataset
from slotkit.parts.kinds import Augmentation
from slotkit.parts.records import Tensors


class Scenes(Dataset):
    """Each view of a photo is another scene. Only the photos in `indices` appear in any scene.

    Attributes:
        loader: Reads the photos, and caches the augmentation's precomputed work on them.
    """

    def __init__(
        self,
        part: Augmentation,
        config: Config,
        indices: np.ndarray,
        precision: str,
        device: torch.device,
    ) -> None:
        size = part.photo_size or config.model.image_size
        whole = open_dataset(read_config(config, {"model.image_size": size}), None)
        self.ids, self._part, self._digest = whole.ids, part, functools.cache(whole.digest)
        self.loader = BatchLoader(whole, {part.kind: part}, precision, device, keep=True)
        self._photos = _Photos(self.loader, indices.tolist())
        self._places = {index: place for place, index in enumerate(indices.tolist())}
        # A scene may take from any photo, so the cache's keys depend on them all. The teacher is
        # known by its hash in the part's identity, and by its name in the options.
        causes = (config.train.augmentation, part.identity(), precision, config.model.image_size)
        self.origin = (
            f"{whole.origin} {whole.content_hash(indices)} "
            f"{code_hash(map(type, part.modules()))} {causes} {config.model.num_slots}"
        )
        self._survey = functools.cache(lambda: part.survey(self._photos))

    def digest(self, index: int) -> str:
        return self._digest(index)

    def inputs(self, indices: Sequence[int], views: Sequence[int]) -> Tensor:
        return self.examples(indices, views)[INPUTS]

    def examples(self, indices: Sequence[int], views: Sequence[int]) -> Tensors:
        self._survey()
        scenes = list(map(self._scene, indices, views, strict=True))
        return {name: torch.stack([scene[name] for scene in scenes]) for name in scenes[0]}

    def _scene(self, index: int, view: int) -> Tensors:
        # The run's seed plays no part, so that runs of several seeds share the cached scenes.
        seed = hashlib.sha256(f"{self.digest(index)} {view}".encode(errors="replace")).digest()
        return self._part(self._photos, self._places[index], np.random.default_rng(list(seed)))


class _Photos(Sequence[Tensors]):
    """The training photos as an augmentation takes them, each read when it is asked for."""

    def __init__(self, loader: BatchLoader, indices: list[int]) -> None:
        self._loader, self._indices = loader, indices

    def __len__(self) -> int:
        return len(self._indices)

    def __getitem__(self, place: Any) -> Any:
        batch = self._loader([(self._indices[place], 0)])
        if batch.inputs.ndim != 4:
            raise SlotkitError("train.augmentation needs a data set of images.")
        photo = batch.precomputed[Augmentation.kind] | {INPUTS: (255 * batch.inputs).round().byte()}
        return {name: values[0].cpu() for name, values in photo.items()}
