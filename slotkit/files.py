"""Reading text, and writing files whole or not at all."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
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


def write_atomically(path: Path, content: bytes) -> None:
    with replacing(path, path.with_name(f".{uuid.uuid4().hex}{PARTIAL}")) as file:
        file.write(content)


@contextmanager
def replacing(path: Path, partial: Path) -> Iterator[BinaryIO]:
    """Write by way of `partial`, so that a kill or a full disk leaves the old file or the new."""
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise SlotkitError(f"Cannot write {path}: {error.strerror}.") from error
    finally:
        partial.unlink(missing_ok=True)
