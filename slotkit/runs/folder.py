"""`Run`: reading, writing and locking a run folder's config, record, weights and log."""

import json
import os
import tomllib
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from importlib.metadata import version
from os import PathLike
from pathlib import Path
from typing import Any

import attrs
import filelock
from torch import nn

from slotkit import weights
from slotkit._utils.errors import SlotkitError
from slotkit._utils.files import (
    clear_leftovers,
    counting_order,
    is_foreign,
    read_text,
    sha256,
    write_atomically,
)
from slotkit.config import construction
from slotkit.config.merging import Overrides
from slotkit.config.migrations import FORMAT, RECORD_FILE, migrate, read_record
from slotkit.config.schema import Config, read_config
from slotkit.registry import CONFIG_FILE, SCRIPT, available


class Run:
    """A run's folder, which need not exist yet."""

    def __init__(self, folder: str | PathLike[str], *, is_download: bool = False) -> None:
        self.folder, self._is_download = Path(folder).expanduser(), is_download
        self.weights_file = self.folder / "model.safetensors"
        self.checkpoint_file = self.folder / "checkpoint.safetensors"
        self.aggregate_file = self.folder / "aggregate.safetensors"
        self._config_file, self._record_file = self.folder / CONFIG_FILE, self.folder / RECORD_FILE
        self._log_file = self.folder / "log.jsonl"

    @property
    def is_writable(self) -> bool:
        """Whether slotkit may write here: never to a download, or if the log is a link."""
        is_foreign = self._is_download or self._log_file.is_symlink()
        return not is_foreign and os.access(self.folder, os.W_OK)

    def picture_file(self, step: int) -> Path:
        return self.folder / "pictures" / f"step-{step:06d}.png"

    def exists(self) -> bool:
        return self._record_file.is_file()

    def record(self) -> dict[str, Any]:
        """The run's format, package versions and training facts."""
        return read_record(self.folder)

    def config(self, overrides: Overrides = ()) -> Config:
        parts = self.record()["parts"]
        try:
            return read_config(self.folder, overrides)
        except SlotkitError as error:
            for part, package in parts.items():
                kind, name = part.split("/", 1)
                if package != "slotkit" and name not in available(kind):
                    remedy = "Register it first" if package == SCRIPT else f"Install {package}"
                    raise SlotkitError(
                        f"{self.folder} needs the {kind} '{name}' from {package}. {remedy}."
                    ) from error
            raise

    def check_holds(self, config: Config) -> None:
        """Refuse a folder in which writing a run of `config` would overwrite something else."""
        rewritten = (self._config_file, self._record_file, self.weights_file, self.checkpoint_file)
        if not self.exists():

            def is_ours(path: Path) -> bool:
                """If `claim` was killed, it may have left this same config and nothing else."""
                return path == self._config_file and path.read_bytes() == _config_bytes(config)

            for path in (*rewritten, self._log_file):
                if is_foreign(path, is_ours):
                    raise SlotkitError(f"{path} would be overwritten. Choose another folder.")
            return
        if link := next(filter(Path.is_symlink, rewritten), None):
            raise SlotkitError(f"{link} is a link, which would be replaced. Choose another folder.")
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
        parts = {k: v for part in config.parts() for k, v in construction.packages(*part).items()}
        packages = sorted({"slotkit", "torch", "timm", *parts.values()} - {SCRIPT})
        versions = {package: version(package) for package in packages}
        record = {"format": FORMAT, "versions": versions, "parts": parts, **facts}
        write_atomically(self._config_file, _config_bytes(config))
        write_atomically(self._record_file, json.dumps(record, indent=2).encode())

    def note(self, **facts: Any) -> None:
        """Add `facts` to the run's record, `run.json`."""
        record = self.record()
        if record | facts != record:
            write_atomically(self._record_file, json.dumps(record | facts, indent=2).encode())

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Lock the folder against other trainers, and delete a killed one's unfinished files."""
        self.folder.mkdir(parents=True, exist_ok=True)
        lock_file = self.folder / ".slotkit.lock"
        # Locking empties the file, so one with any content is not ours to lock.
        if is_foreign(lock_file, lambda path: not path.stat().st_size):
            raise SlotkitError(f"{lock_file} would be overwritten. Choose another folder.")
        try:
            lock = filelock.FileLock(lock_file).acquire(blocking=False)
        except filelock.Timeout:
            raise SlotkitError(f"Another process is training in {self.folder}.") from None
        with lock:
            for folder in (self.folder, self.picture_file(0).parent):
                clear_leftovers(folder, is_locked=True)
            yield

    def weights_hash(self) -> str:
        return sha256(self.weights_file)[:16]

    def would_lose_training(self, lineage: Collection[str], is_trained: bool) -> bool:
        """Whether saving a model here would overwrite trained weights that it did not come from.

        `lineage` holds the hashes of the weights files that the model was loaded from or saved to.
        As with `torch.save`, a script may replace a model that it saved with another trained one.
        """
        if not self.weights_file.exists():
            return self.checkpoint_file.exists()
        if self.weights_hash() in lineage:
            return False
        if self.checkpoint_file.exists() or weights.step_of(self.weights_file) is not None:
            return weights.step_of(self.weights_file) != 0
        return not is_trained and self.is_trained()

    def is_trained(self) -> bool:
        step = weights.step_of(self.weights_file)
        return self.record().get("is_trained", True) if step is None else step > 0

    def holds_weights_of(self, model: nn.Module) -> bool:
        try:
            stored = weights.renamed(weights.read(self.weights_file), self.renamed_weights())
        except SlotkitError:
            return False
        return weights.digest(dict(sorted(stored.items()))) == weights.digest(
            dict(sorted(weights.own_state(model).items()))
        )

    def renamed_weights(self) -> dict[str, str]:
        """The pieces of weights' names that have changed since the run's format, old to new."""
        return migrate(tomllib.loads(read_text(self._config_file)), self.folder)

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
        """The log's entries, without any lines that were cut short or damaged."""
        entries = []
        content = self._log_file.read_bytes() if self._log_file.exists() else b""
        for line in content.split(b"\n")[:-1]:
            with suppress(ValueError):
                entries.append(json.loads(line))
        return [entry for entry in entries if isinstance(entry, dict) and "step" in entry]

    def rewind_log(self, step: int) -> None:
        """Drop the entries after `step`."""
        entries = self.read_log()
        kept = [entry for entry in entries if entry["step"] <= step]
        if len(kept) < len(entries) and self.is_writable:
            write_atomically(self._log_file, "".join(f"{json.dumps(e)}\n" for e in kept).encode())


def _config_bytes(config: Config) -> bytes:
    """The config file's content. The device is stored as `auto`, so that the run opens anywhere."""
    return attrs.evolve(config, device="auto").to_toml().encode()


def runs_in(folder: Path) -> list[Path]:
    """The runs directly inside `folder`, with `seed=2` before `seed=10`."""
    runs = (record.parent for record in folder.glob(f"*/{RECORD_FILE}"))
    return sorted(runs, key=lambda run: counting_order(run.name))
