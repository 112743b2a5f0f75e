"""Reading text, and writing files whole or not at all."""

import os
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import BinaryIO

from slotkit.errors import SlotkitError

PARTIAL = ".partial"


def read_text(path: Path) -> str:
    """A UTF-8 file's text, with or without a byte order mark, with any line ends."""
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise SlotkitError(f"{path} is not UTF-8 text. Save it again as UTF-8.") from None


def check_destination(
    file: str | PathLike[str], suffix: str, is_ours: Callable[[Path], bool]
) -> Path:
    """Refuse, before any work, a path that would replace a file that slotkit did not make."""
    path = Path(file).expanduser()
    if path.suffix != suffix:
        raise SlotkitError(
            f"{path} is written as {suffix[1:].upper()}, so it must end in {suffix}."
        )
    if path.exists() and not (path.is_file() and is_ours(path)):
        raise SlotkitError(f"{path} exists, and slotkit did not make it. Choose another name.")
    nearest = next(folder for folder in path.absolute().parents if folder.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise SlotkitError(f"Cannot write {path}: {nearest} is not a folder that you can write in.")
    return path


def starts_with(text: str) -> Callable[[Path], bool]:
    def test(path: Path) -> bool:
        with path.open("rb") as file:
            return file.read(len(text)) == text.encode()

    return test


def write_atomically(path: Path, content: bytes) -> None:
    with replacing(path) as file:
        file.write(content)


@contextmanager
def replacing(path: Path, partial: Path | None = None) -> Iterator[BinaryIO]:
    """Write by way of `partial`, so that a kill or a full disk leaves the old file or the new."""
    partial = partial or path.with_name(f".{uuid.uuid4().hex}{PARTIAL}")
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with partial.open("w+b") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise SlotkitError(f"Cannot write {path}: {error.strerror}.") from error
    finally:
        partial.unlink(missing_ok=True)
