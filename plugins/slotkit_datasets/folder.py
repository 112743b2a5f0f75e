"""A user's own photos."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch

import slotkit
from slotkit.images import find_images, open_photo
from slotkit.options import Location
from slotkit_datasets.photos import Photos


class Folder(Photos):
    """Every image in a folder and below, without labels. Broken files are named and left out.

    Args:
        root: The folder.
    """

    def __init__(self, *, image_size: int, root: Location) -> None:
        if not root.is_dir():
            raise slotkit.SlotkitError(f"There is no folder at {root}.")
        paths = {path.relative_to(root).as_posix(): path for path in find_images(root)}
        faults = {}
        with (
            ThreadPoolExecutor(torch.get_num_threads()) as pool,
            slotkit.progress("Checking photos", len(paths)) as advance,
        ):
            for name, fault in zip(paths, pool.map(_fault, paths.values()), strict=True):
                if fault:
                    faults[name] = fault
                advance()
        if len(faults) == len(paths):
            raise slotkit.SlotkitError(
                f"{root} holds no image that can be read. {next(iter(faults.values()), '')}".strip()
            )
        super().__init__({n: path for n, path in paths.items() if n not in faults}, image_size)
        self.unreadable = faults
        if faults:
            slotkit.say(f"Leaving out what cannot be read: {', '.join(faults)}")


def _fault(path: Path) -> str | None:
    try:
        open_photo(path, at_least=1)
    except slotkit.SlotkitError as error:
        return str(error)
    return None
