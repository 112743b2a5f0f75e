"""The cache's folder: where it is, how large it is, and emptying it."""

import os
import re
import shutil
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import platformdirs
from rich.filesize import decimal

from slotkit.console import say
from slotkit.errors import SlotkitError

# SLOTKIT_CACHE may name a folder that holds other things too.
_OWN_FOLDER = re.compile(r"inputs|arrays|[0-9a-f]{32}")
_OWN_FILE = re.compile(r"\.?[0-9a-f]{32}(\.safetensors|\.partial|\.lock)?")
_LONGEST_PAUSE = 600  # seconds, of a process that is still writing a file


def cache_folder() -> Path:
    """Where tokens and unpacked data sets are kept: `SLOTKIT_CACHE`, or the system's cache."""
    chosen = os.environ.get("SLOTKIT_CACHE")
    return Path(chosen or platformdirs.user_cache_dir("slotkit")).expanduser()


def cache_size() -> int:
    """How many bytes the cache holds."""
    return sum(facts.st_size for _, facts in _entries())


def clear_cache() -> int:
    """Delete what slotkit has cached, and nothing else. It gives the bytes freed."""
    freed = 0
    for path, facts in _entries():
        is_in_use = path.suffix == ".partial" and time.time() - facts.st_mtime < _LONGEST_PAUSE
        if path.suffix != ".lock" and not is_in_use:
            path.unlink(missing_ok=True)
            freed += facts.st_size
    return freed


def announce(what: str, size: int, remedy: str = "") -> None:
    """Say how much the cache will grow, and refuse if the disk has no room."""
    say(f"Caching {what} ({decimal(size)}) in {cache_folder()}")
    advice = f" Run slotkit cache --clear, or point SLOTKIT_CACHE at a larger one{remedy}."
    require_room(cache_folder(), size, advice)


def require_room(folder: Path, size: int, advice: str = "") -> None:
    if size > shutil.disk_usage(folder).free:
        raise SlotkitError(f"The disk of {folder} has no room for {decimal(size)}.{advice}")


def _entries() -> Iterator[tuple[Path, os.stat_result]]:
    for folder in cache_folder().glob("*/"):
        if _OWN_FOLDER.fullmatch(folder.name):
            for path in folder.iterdir():
                with suppress(FileNotFoundError):  # a run has just renamed it
                    if _OWN_FILE.fullmatch(path.name) and path.is_file():
                        yield path, path.stat()
