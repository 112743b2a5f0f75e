"""What data sets of photo files have in common."""

import hashlib
import os
import random
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch
from PIL import Image
from torch import Tensor

import slotkit
from slotkit.crops import crop_photo
from slotkit.images import open_photo, photo_size


class Photos(slotkit.Dataset):
    """Each image is a file, and its views are those of `view_of`."""

    def __init__(self, paths: dict[str, Path], image_size: int) -> None:
        self.ids, self.paths, self.image_size = list(paths), list(paths.values()), image_size
        self._hashes: dict[int, str] = {}

    def inputs(self, indices: Sequence[int], views: Sequence[int]) -> Tensor:
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            # Hash each photo first. Otherwise every thread that crops it would hash it again.
            list(pool.map(self.digest, {i for i, view in zip(indices, views, strict=True) if view}))
            return torch.stack(list(pool.map(self._view, indices, views)))

    def digest(self, index: int) -> str:
        if index not in self._hashes:
            self._hashes[index] = hashlib.sha256(self.paths[index].read_bytes()).hexdigest()
        return f"{self._hashes[index]} {self.image_size}"

    def size(self, index: int) -> tuple[int, int]:
        return photo_size(self.paths[index])

    def whole(self, index: int) -> Path:
        return self.paths[index]

    def _view(self, index: int, view: int) -> Tensor:
        photo = open_photo(self.paths[index], at_least=2 * self.image_size)
        return view_of(photo, self.image_size, view, self.crop_seed(index) if view else "")

    def crop_seed(self, index: int) -> str:
        """It comes from the file's content, because the cache is keyed by that too."""
        return self.digest(index)


def view_of(photo: Image.Image, size: int, view: int, seed: str) -> Tensor:
    """The centre crop for view 0. Any other is cut at a seeded place, and mirrored if odd."""
    place = random.Random(f"{seed} {view}").random() if view else 0.5
    return crop_photo(photo, size, place, mirror=view % 2 == 1)


def is_file(path: Path) -> bool:
    """Like `Path.is_file`, but False where that raises, as for a name that is too long."""
    return os.path.isfile(path)  # noqa: PTH113


def require_none_missing(missing: Sequence[object], where: str = "", remedy: str = "") -> None:
    if missing:
        more = f", and so are {len(missing) - 1:,} more" if len(missing) > 1 else ""
        raise slotkit.SlotkitError(f"{missing[0]} is in the list but missing{where}{more}.{remedy}")


def say_count(what: str, found: Sequence[object], advice: str = "") -> None:
    """If anything was found, tell the user how many, with an example."""
    if found:
        slotkit.say(f"{what}: {len(found):,}, such as {found[0]}. {advice}".strip())
