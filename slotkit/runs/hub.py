"""Recognising the names of runs on the Hugging Face Hub, and downloading those runs."""

import re
from pathlib import Path

from slotkit._utils.errors import SlotkitError, reason_of
from slotkit.config.migrations import RECORD_FILE
from slotkit.runs.folder import Run

_PREFIX = "hf://"
_REPOSITORY = re.compile(r"(?P<repo_id>(?P<owner>\w[\w.-]*)/\w[\w.-]*)(@(?P<revision>[\w./-]+))?")
_FILES = [RECORD_FILE, "config.toml", "model.safetensors", "aggregate.safetensors", "log.jsonl"]


def is_repository(source: object) -> bool:
    """Whether `source` is `hf://OWNER/NAME`, or an `OWNER/NAME` that is unlike a local path."""
    if not isinstance(source, str):
        return False
    if source.startswith(_PREFIX):
        return True
    match = _REPOSITORY.fullmatch(source)
    if match is None or source.endswith(".toml"):
        return False
    return match["owner"] != "runs" and not Path(match["owner"]).exists()


def download(source: str) -> Run:
    """Download only the run's own files. The Hub's cache lets this work offline afterwards."""
    import huggingface_hub as hub  # slow to import

    if not (match := _REPOSITORY.fullmatch(source.removeprefix(_PREFIX))):
        raise SlotkitError(f"{source} must be {_PREFIX}OWNER/NAME, or that with @REVISION.")
    repository, revision = match["repo_id"], match["revision"]
    try:
        # The record comes first, so that no weights are fetched unless this is a slotkit run.
        hub.hf_hub_download(repository, RECORD_FILE, revision=revision)
        folder = hub.snapshot_download(repository, revision=revision, allow_patterns=_FILES)
    except Exception as error:  # the hub and the network each fail in their own way
        raise SlotkitError(
            f"There is no file or run at {source}, and the Hugging Face Hub gives no slotkit run "
            f"of that name ({reason_of(error)})."
        ) from error
    return Run(folder, is_download=True)
