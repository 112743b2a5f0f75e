"""Large arrays that are unpacked once into the cache, and read from there a row at a time."""

import hashlib
import math
import os
import shutil
from collections.abc import Iterable
from pathlib import Path

import filelock
import numpy as np
import platformdirs
from rich.filesize import decimal

from slotkit.console import progress, say
from slotkit.errors import SlotkitError
from slotkit.files import replacing


def cache_folder() -> Path:
    return Path(os.environ.get("SLOTKIT_CACHE") or platformdirs.user_cache_dir("slotkit"))


def announce(what: str, size: int, remedy: str = "") -> None:
    """Say how much the cache will grow, and refuse if the disk has no room."""
    say(f"Caching {what} ({decimal(size)}) in {cache_folder()}")
    if size > shutil.disk_usage(cache_folder()).free:
        raise SlotkitError(
            f"The disk of {cache_folder()} has no room for {decimal(size)}. Point "
            f"SLOTKIT_CACHE at a larger one{remedy}."
        )


def unpacked(source: Path, row: np.dtype, count: int, blocks: Iterable[np.ndarray]) -> np.ndarray:
    """The rows of a compressed file, memory-mapped.

    Args:
        source: The file. The cache knows it by its content, so it may move.
        row: The type of one row, with its shape.
        count: How many rows to expect.
        blocks: The rows, some at a time. They are asked for only if the cache lacks them.
    """
    with source.open("rb") as file:
        hasher = hashlib.file_digest(file, "sha256")
    hasher.update(f"{row} {count}".encode())
    path = cache_folder() / "arrays" / hasher.hexdigest()[:32]
    path.parent.mkdir(parents=True, exist_ok=True)
    size = count * row.itemsize
    with filelock.FileLock(path.with_suffix(".lock")):
        if not path.exists() or path.stat().st_size != size:
            # One name for the partial file, so that a killed attempt's gigabytes are reused.
            partial = path.with_suffix(".partial")
            partial.unlink(missing_ok=True)
            announce(f"the images of {source.name}", size)
            with replacing(path, partial) as file, progress("Unpacking", count) as advance:
                for block in blocks:
                    file.write(np.ascontiguousarray(block).data)
                    advance(len(block))
                if file.tell() != size:
                    found = math.floor(file.tell() / row.itemsize)
                    raise SlotkitError(f"{source} holds {found:,} images, not {count:,}.")
    return np.memmap(path, row, "r", shape=count)
