"""The run folder: its files and their format."""

import hashlib
import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.metadata import version
from os import PathLike
from pathlib import Path
from typing import Any

import filelock
from torch import nn

from slotkit import specs, weights
from slotkit.config import MODEL_PARTS, Config, read_config
from slotkit.errors import SlotkitError
from slotkit.files import PARTIAL, read_text, write_atomically
from slotkit.recipes import CONFIG_FILE, Overrides
from slotkit.registry import SCRIPT, available

FORMAT = 1
RECORD_FILE = "run.json"


class Run:
    def __init__(self, folder: str | PathLike[str], *, is_download: bool = False) -> None:
        self.folder, self._is_download = Path(folder).expanduser(), is_download

    @property
    def is_writable(self) -> bool:
        """Not if its log is a link, since the log is appended to where it lies."""
        is_foreign = self._is_download or self._log_file.is_symlink()
        return not is_foreign and os.access(self.folder, os.W_OK)

    @property
    def weights_file(self) -> Path:
        return self.folder / "model.safetensors"

    @property
    def checkpoint_file(self) -> Path:
        return self.folder / "checkpoint.safetensors"

    @property
    def aggregate_file(self) -> Path:
        return self.folder / "aggregate.safetensors"

    @property
    def _record_file(self) -> Path:
        return self.folder / RECORD_FILE

    @property
    def _log_file(self) -> Path:
        return self.folder / "log.jsonl"

    def picture_file(self, step: int) -> Path:
        return self.folder / "pictures" / f"step-{step:06d}.png"

    def exists(self) -> bool:
        return self._record_file.is_file()

    def record(self) -> dict[str, Any]:
        """The run's format, package versions and training facts."""
        try:
            record = json.loads(read_text(self._record_file))
            is_newer = record["format"] > FORMAT
        except (json.JSONDecodeError, KeyError, TypeError):
            raise SlotkitError(f"{self._record_file} is damaged, or not slotkit's.") from None
        if is_newer:
            raise SlotkitError(
                f"{self.folder} has format {record['format']}, and this slotkit reads up to "
                f"{FORMAT}. Upgrade slotkit."
            )
        return record

    def config(self, overrides: Overrides = ()) -> Config:
        parts = self.record()["parts"]
        try:
            return read_config(self.folder, overrides)
        except SlotkitError as error:
            for part, package in parts.items():
                kind, name = part.split("/", 1)
                if name not in available(kind):
                    remedy = "Register it first" if package == SCRIPT else f"Install {package}"
                    raise SlotkitError(
                        f"{self.folder} needs the {kind} '{name}' from {package}. {remedy}."
                    ) from error
            raise

    def check_holds(self, config: Config) -> None:
        """Refuse a folder in which writing a run of `config` would overwrite something else."""
        if not self.exists():
            config_file = self.folder / CONFIG_FILE
            for path in (config_file, self.weights_file, self.checkpoint_file, self._log_file):
                # A kill within `claim` leaves our own config alone in the folder.
                if path.exists() and (path != config_file or read_text(path) != config.to_toml()):
                    raise SlotkitError(f"{path} would be overwritten. Choose another folder.")
            return
        ours, theirs = config.essence(), self.config().essence()
        changed = [
            f"{key} is {theirs.get(key)!r} there, not {ours.get(key)!r}"
            for key in dict.fromkeys([*ours, *theirs])
            if ours.get(key) != theirs.get(key)
        ]
        if changed:
            raise SlotkitError(
                f"{self.folder} holds a run with another config: {'; '.join(changed[:3])}. "
                "Choose another folder."
            )

    def claim(self, config: Config, **facts: Any) -> None:
        """Make the folder a run of `config`, unless it is one already."""
        self.check_holds(config)
        if self.exists():
            return
        parts = specs.packages("dataset", config.data) | specs.packages("refiner", config.refiner)
        for kind in MODEL_PARTS:
            if spec := getattr(config.model, kind):
                parts |= specs.packages(kind, spec)
        for spec in (config.train.losses or {}).values():
            parts |= specs.packages("loss", spec)
        packages = sorted({"slotkit", "torch", "timm", *parts.values()} - {SCRIPT})
        versions = {package: version(package) for package in packages}
        record = {"format": FORMAT, "versions": versions, "parts": parts, **facts}
        write_atomically(self.folder / CONFIG_FILE, config.to_toml().encode())
        write_atomically(self._record_file, json.dumps(record, indent=2).encode())

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other trainers out, and sweep up what a killed one left half written."""
        self.folder.mkdir(parents=True, exist_ok=True)
        try:
            lock = filelock.FileLock(self.folder / ".lock").acquire(blocking=False)
        except filelock.Timeout:
            raise SlotkitError(f"Another process is training in {self.folder}.") from None
        with lock:
            for folder in (self.folder, self.picture_file(0).parent):
                for partial in folder.glob(f".*{PARTIAL}"):
                    partial.unlink()
            yield

    def weights_hash(self) -> str:
        with self.weights_file.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()[:16]

    def write_weights(self, model: nn.Module, step: int | None = None) -> None:
        weights.write(self.weights_file, weights.own_state(model), step)

    def log(self, step: int, **entry: Any) -> None:
        if self.is_writable:
            with self._log_file.open("a+b") as file:
                file.seek(max(0, file.tell() - 1))
                if file.read(1) not in (b"", b"\n"):  # a kill or a full disk cut the last line
                    file.seek(0)
                    file.truncate(file.read().rfind(b"\n") + 1)
                file.write(json.dumps({"step": step, **entry}).encode() + b"\n")

    def read_log(self) -> list[dict[str, Any]]:
        """The log's entries, but for lines that a kill or an editor has damaged."""
        entries = []
        for line in (
            self._log_file.read_bytes().split(b"\n")[:-1] if self._log_file.exists() else ()
        ):
            with suppress(ValueError):
                entries.append(json.loads(line))
        return [entry for entry in entries if isinstance(entry, dict) and "step" in entry]

    def rewind_log(self, step: int) -> None:
        """Drop the entries after `step`."""
        entries = self.read_log()
        if len(kept := [entry for entry in entries if entry["step"] <= step]) < len(entries):
            write_atomically(self._log_file, "".join(f"{json.dumps(e)}\n" for e in kept).encode())


def runs_in(folder: Path) -> list[Path]:
    """The runs right inside `folder`, in order, with numbers by their value."""

    def natural(path: Path) -> list[Any]:
        return [int(x) if n % 2 else x for n, x in enumerate(re.split(r"(\d+)", path.name))]

    return sorted((record.parent for record in folder.glob(f"*/{RECORD_FILE}")), key=natural)
