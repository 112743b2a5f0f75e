"""The format number of runs, and migrating older runs in memory, with their files unchanged."""

import json
import pkgutil
from pathlib import Path
from typing import Any

from slotkit._utils.errors import SlotkitError
from slotkit._utils.files import read_text
from slotkit.registry import installed

FORMAT = 2
RECORD_FILE = "run.json"


def read_record(folder: Path) -> dict[str, Any]:
    """A run's format, its packages' versions, and facts about its training."""
    path = folder / RECORD_FILE
    try:
        record = json.loads(read_text(path))
        is_newer = record["format"] > FORMAT
        is_whole = is_newer or all(isinstance(record[key], dict) for key in ("parts", "versions"))
    except json.JSONDecodeError, KeyError, TypeError:
        is_whole = False
    if not is_whole:
        raise SlotkitError(f"{path} is damaged, or not slotkit's.")
    if is_newer:
        raise SlotkitError(
            f"{folder} has format {record['format']}, and this slotkit reads up to {FORMAT}. "
            "Upgrade slotkit."
        )
    return record


def migrate(config: dict[str, Any], folder: Path) -> dict[str, str]:
    """Update a run's config in place, and return the renamed parts of its weights' names."""
    stored_format, renamed = read_record(folder)["format"], dict[str, str]()
    for old_format, target in sorted(installed().migrations):
        if stored_format <= old_format:
            renamed |= pkgutil.resolve_name(target)(config) or {}
    return renamed
