"""Finding each image's mask file for `score`, and aligning the mask with the true labels."""

import zipfile
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from typing import Literal

import numpy as np
from torch import Tensor

from slotkit._utils.console import say
from slotkit._utils.errors import SlotkitError
from slotkit.crops import centre_square, crop_labels, resized_for_crop, stretch_labels
from slotkit.data.dataset import Dataset
from slotkit.evaluation.mask_arrays import read_entry, read_file
from slotkit.metrics.labels import external_labels
from slotkit.metrics.mask_layouts import SHAPE_TOLERANCE, Layout, interpret

Frame = Literal["crop", "whole"]
Reader = Callable[[], np.ndarray]

MAX_SOFT_MASKS = 256
_ENDINGS = ("", "_mask", "-mask", ".mask", "_masks", "_label", "_labels", "_seg", "_pred")
# The first group of suffixes is preferred, since TIFF and BMP files in the folder may be photos.
_SUFFIXES = ((".png", ".npy"), (".tif", ".tiff", ".bmp"))


class MaskFiles:
    """A folder or an `.npz` file with a mask for each of a data set's `indices`.

    Attributes:
        frames: Whether the masks read so far were taken to show the crop or the whole image.
    """

    def __init__(
        self,
        path: Path,
        dataset: Dataset,
        indices: np.ndarray,
        frame: Frame | None,
        layout: Layout | None,
    ) -> None:
        self._path, self._dataset, self._frame, self._layout = path, dataset, frame, layout
        self.frames: set[Frame] = set()
        self._say = cache(say)  # so that each message is printed only once
        read = partial(read_file, is_decided=layout is not None, note=self._say)
        self._readers = self._match(_readers(path, read), indices.tolist())
        if missing := [dataset.ids[i] for i in indices.tolist() if i not in self._readers]:
            raise SlotkitError(
                f"{path} has no mask for {len(missing):,} of the {len(indices):,} images, such as "
                f"{missing[0]}. Name each mask after its image, as {missing[0]}.png, .tif or .npy."
            )

    def _match(self, kinds: list[dict[str, Reader]], indices: list[int]) -> dict[int, Reader]:
        ids, matched = self._dataset.ids, {}
        stems = Counter(name.rpartition(".")[0] for name in ids)
        taken = {*ids, *stems}  # `a_mask` may be another image's own name
        for index in indices:
            stem = ids[index].rpartition(".")[0]  # the id without its suffix, if it is a file name
            names = [
                name + ending
                for ending in _ENDINGS
                for name in [ids[index]] + [stem] * (stems[stem] == 1)
                if not (ending and name + ending in taken)
            ]
            if found := [readers[name] for readers in kinds for name in names if name in readers]:
                matched[index] = found[0]
            if len(found) > 1:
                self._say(
                    f"{self._path} has several files for one image. NAME is taken before "
                    "NAME_mask, and PNG before TIFF. To score the others, give them a folder."
                )
        return matched

    def whole_labels(self, index: int, size: tuple[int, int]) -> Tensor:
        """The labels of a whole frame at this size, with 0 for background."""
        with _reading(f"The mask of {self._dataset.ids[index]} in {self._path}"):
            mask, _ = interpret(self._readers[index](), self._layout, size)
        if mask.ndim == 3:
            return external_labels(mask[None], size)[0].int() + 1
        return stretch_labels(mask.int(), size)

    def labels(self, index: int, size: int) -> Tensor:
        """The labels of the image's centre crop, `size` pixels a side."""
        photo = self._dataset.size(index) or (size, size)
        with _reading(f"The mask of {self._dataset.ids[index]} in {self._path}"):
            mask, guess = interpret(self._readers[index](), self._layout, photo)
            if mask.ndim == 3 and len(mask) > MAX_SOFT_MASKS:
                raise SlotkitError(f"it has over {MAX_SOFT_MASKS} masks. Save their argmax")
            frame = self._frame or _frame_of(mask.shape[-2:], photo)
        if guess:
            self._say(guess)
        if photo[0] != photo[1]:  # a square image is its own crop
            self.frames.add(frame)
            if frame == "crop" and not self._frame:
                self._say(
                    "Square masks are taken to show the centre crop. If they show the whole image "
                    "stretched, give --frame whole."
                )
        shape = resized_for_crop(photo, size) if frame == "whole" else (size, size)
        if mask.ndim == 2:
            return crop_labels(mask, size, shape)
        return centre_square(external_labels(mask[None], shape)[0]).int()


def _readers(path: Path, read: Callable[[Path], np.ndarray]) -> list[dict[str, Reader]]:
    """For each group of suffixes, a function that reads each mask, by the mask's name."""
    if path.is_file() and path.suffix.lower() == ".npz":
        with _reading(str(path)):
            archive = zipfile.ZipFile(path)
        return [
            {n.removesuffix(".npy"): partial(read_entry, archive, n) for n in archive.namelist()}
        ]
    if not path.is_dir():
        raise SlotkitError(f"There is no folder of masks or .npz file at {path}.")
    kinds: list[dict[str, Reader]] = [{} for _ in _SUFFIXES]
    for file in path.rglob("[!.]*"):
        for readers, suffixes in zip(kinds, _SUFFIXES, strict=True):
            if file.suffix.lower() in suffixes:
                name = file.relative_to(path).with_suffix("").as_posix()
                if name in readers:
                    raise SlotkitError(f"{path} has two masks for {name}. Keep one.")
                readers[name] = partial(read, file)
    return kinds


def _frame_of(mask: tuple[int, ...], photo: tuple[int, int]) -> Frame:
    if mask[0] == mask[1]:
        return "crop"
    if abs(np.log(mask[0] / mask[1] * photo[1] / photo[0])) < SHAPE_TOLERANCE:
        return "whole"
    raise SlotkitError(
        f"it is {mask[1]}×{mask[0]}, neither square nor shaped as its image, which is "
        f"{photo[1]}×{photo[0]}. If it shows the whole image stretched, give --frame whole"
    )


@contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # zipfile, zlib and NumPy each fail in their own ways
        reason = str(error).rstrip(".")[:400] or "it is damaged"
        raise SlotkitError(f"{name} cannot be used: {reason}.") from error
