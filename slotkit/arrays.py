"""Large arrays that are unpacked once into the cache, and read from there a row at a time."""

import functools
import inspect
from collections.abc import Iterable
from pathlib import Path

import filelock
import numpy as np

from slotkit._utils.code_hashes import package_hash
from slotkit._utils.console import progress, say
from slotkit._utils.files import clear_leftovers, replacing, sha256
from slotkit.data.cache import announce, cache_folder, entry_name

_FOOTER_BYTES = 8


def unpacked(
    source: Path,
    row: np.dtype,
    blocks: Iterable[np.ndarray],
    *,
    about: int | None,
    key: object = None,
) -> np.ndarray:
    """The rows of a compressed file, memory-mapped.

    Args:
        source: The file. The cache identifies it by its content, so it may be moved.
        row: The type of one row, with its shape.
        blocks: Yields blocks of rows. It is read only if the cache lacks the array.
        about: How many rows to expect, if that is known.
        key: Any other setting that the rows depend on. It becomes part of the cache key.
    """
    caller = inspect.currentframe().f_back.f_globals["__name__"]  # type: ignore[union-attr]
    # The caller's code produces the rows, so a change to that code must invalidate them.
    code = package_hash(caller)
    path = cache_folder() / "arrays" / entry_name(file_hash(source), row, key, code)
    path.parent.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(path.with_suffix(".lock")):
        if not _is_complete(path):
            clear_leftovers(path.parent)
            if about is None:
                say(f"Caching the images of {source.name} in {cache_folder()}")
            else:
                announce(f"about {about:,} images of {source.name}", about * row.itemsize)
            with replacing(path) as file, progress("Unpacking", about) as advance:
                for block in blocks:
                    file.write(block.tobytes())
                    advance(len(block))
                file.write(_footer(file.tell()))
    return np.memmap(path, row, "r", shape=(path.stat().st_size - _FOOTER_BYTES) // row.itemsize)


def file_hash(source: Path) -> str:
    """A hash of a file's content. A process reads the file for it only once, unless it changes."""
    facts = source.stat()
    return _digest(source, facts.st_size, facts.st_mtime_ns, facts.st_ctime_ns)


@functools.cache
def _digest(source: Path, *_version: int) -> str:
    return sha256(source)


def _footer(length: int) -> bytes:
    return length.to_bytes(_FOOTER_BYTES, "little")


def _is_complete(path: Path) -> bool:
    """Whether the file ends with its own length, which a truncated copy does not."""
    if not path.exists() or (length := path.stat().st_size - _FOOTER_BYTES) <= 0:
        return False
    with path.open("rb") as file:
        file.seek(length)
        return file.read() == _footer(length)
