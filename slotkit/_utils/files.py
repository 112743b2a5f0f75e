"""Reading and hashing files, writing them atomically, and protecting users' own files."""

import hashlib
import os
import platform
import re
import time
import uuid
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from os import PathLike
from pathlib import Path
from typing import BinaryIO

import psutil

from slotkit._utils.errors import SlotkitError

_MACHINE = f"{zlib.crc32(platform.node().encode()):08x}"
_PARTIAL = re.compile(r"\.slotkit-(?P<machine>\w{8})-(?P<process>\d{1,9})-\w{32}\.partial")
_ABANDONED_AFTER = 24 * 3600  # seconds after which another machine's partial file is abandoned


def read_text(path: Path) -> str:
    """A UTF-8 file's text, with or without a byte order mark, with any line ends."""
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise SlotkitError(f"{path} is not UTF-8 text. Save it again as UTF-8.") from None


def sha256(path: Path) -> str:
    """The hash of a file's content, in hexadecimal."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def counting_order(name: str) -> list[str | int]:
    """A sort key that puts `2.jpg` before `10.jpg`."""
    pieces = re.split(r"([0-9]+)", name)
    return [int(piece) if place % 2 else piece for place, piece in enumerate(pieces)]


def check_destination(
    file: str | PathLike[str], suffix: str, is_ours: Callable[[Path], bool]
) -> Path:
    """Refuse, before any work, a path that would replace a file that slotkit did not make."""
    path = Path(file).expanduser()
    if path.suffix != suffix:
        raise SlotkitError(
            f"{path} is written as {suffix[1:].upper()}, so it must end in {suffix}."
        )
    if is_foreign(path, is_ours):
        raise SlotkitError(f"{path} exists, and slotkit did not make it. Choose another name.")
    nearest = next(folder for folder in path.absolute().parents if folder.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise SlotkitError(f"Cannot write {path}: {nearest} is not a folder that you can write in.")
    clear_leftovers(path.parent)
    return path


def is_foreign(path: Path, is_ours: Callable[[Path], bool]) -> bool:
    """Whether something that slotkit did not write is at `path`. Any symbolic link counts."""
    return path.is_symlink() or (path.exists() and not (path.is_file() and is_ours(path)))


def starts_with(text: str) -> Callable[[Path], bool]:
    """A test of whether a file begins with `text`."""

    def test(path: Path) -> bool:
        with path.open("rb") as file:
            return file.read(len(text)) == text.encode()

    return test


def write_atomically(path: Path, content: bytes) -> None:
    with replacing(path) as file:
        file.write(content)


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Write to a temporary file, and rename it to `path` once it is complete.

    If the process is killed or the disk fills up, the old file is left intact.
    """
    if path.is_symlink():
        raise SlotkitError(f"Cannot write {path}: it is a link, which slotkit did not make.")
    partial = path.with_name(f".slotkit-{_MACHINE}-{os.getpid()}-{uuid.uuid4().hex}.partial")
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


def clear_leftovers(folder: Path, *, is_locked: bool = False) -> None:
    """Delete the temporary files that killed processes left in `folder`.

    With `is_locked`, no other process can be writing there, so all of them are deleted.
    """
    for path in folder.glob(".slotkit-*.partial"):
        with suppress(OSError):  # its writer has just renamed it, or it is another user's
            if (name := _PARTIAL.fullmatch(path.name)) and not path.is_symlink():
                is_local = name["machine"] == _MACHINE
                is_dead = is_local and not psutil.pid_exists(int(name["process"]))
                if is_locked or is_dead or time.time() - path.stat().st_mtime > _ABANDONED_AFTER:
                    path.unlink()
