"""`sweep`: training a grid of configs, and naming the folder of each run."""

import functools
import hashlib
import itertools
import json
import math
import operator
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from os import PathLike
from pathlib import Path
from typing import Any

import attrs

from slotkit._utils.console import say
from slotkit._utils.errors import SlotkitError, unknown
from slotkit._utils.processes import SharedError, process_group
from slotkit.config.merging import Overrides, changes_of, parse_grid
from slotkit.config.schema import Config, Source, read_config
from slotkit.experiments.seed_groups import short_labels
from slotkit.runs.folder import Run, runs_in
from slotkit.training.loop import train

MAX_RUNS = 10_000
_LONGEST_NAME = 120


@attrs.frozen(eq=False)
class Swept:
    """The result of [`sweep`][slotkit.sweep].

    Attributes:
        runs: The folders of the finished runs, ready for [`compare`][slotkit.compare].
        failed: The others, with the reason for each.
        unreadable: Files that were left out of training, likewise.
    """

    runs: list[Path]
    failed: dict[Path, str]
    unreadable: dict[str, str]


def sweep(
    source: Source,
    grid: Mapping[str, Iterable[Any]] | Sequence[str],
    data: str | PathLike[str] | None = None,
    *,
    out: str | PathLike[str],
    together: Sequence[Sequence[str]] = (),
    overrides: Overrides = (),
) -> Swept:
    """Train every combination of some settings. A run that fails does not stop the rest.

    The same call resumes, and a wider grid trains only the runs that `out` lacks.

    Args:
        source: A recipe, or a config file or dict.
        grid: Values by key, as `{"model.grouper": ["sa", "psa"], "seed": range(3)}`; or as on
            the command line, `["model.grouper=sa,psa", "seed=0,1,2"]`.
        data: The data set's folder.
        out: The folder for the runs, each named for every key of the grid.
        together: Groups of the grid's keys that vary in step, as `[("model.grouper",
            "model.decoder")]`: first values go together, then second values, and so on.
        overrides: Changes for every run.
    """
    out, common = Path(out).expanduser(), changes_of(overrides, data)
    if Run(out).exists():
        raise SlotkitError(f"{out} is a run. Choose another folder for the sweep.")
    grid, configs, failed = parse_grid(grid), {}, {}
    if keys := [key for key, values in grid.items() if key.startswith("eval.") and values[1:]]:
        raise SlotkitError(f"{keys[0]} does not affect training. Give it to compare, not to sweep.")
    # The data's path identifies a run only if the grid varies it. Otherwise another path just means
    # that the data has moved.
    by_root = len(grid.get("data.root", ())) > 1
    earlier = process_group().on_main(lambda: _earlier_runs(out, by_root))
    taken, labels = set(earlier.values()), short_labels(list(grid))
    named = {key: value for key, value in common.items() if key != "data.root"}
    for point in _combinations(grid, together):
        folder = out / _folder_name(point, labels)
        # The short name may belong to an earlier sweep with other overrides, or with other keys
        # that have the same last word. The long name spells out every key.
        if folder in taken:
            folder = out / _folder_name(named | point, {})
        try:
            config = read_config(source, common | point)
            configs[earlier.setdefault(_key(config, by_root), folder)] = config
        except SlotkitError as error:
            failed[folder] = str(error)
    if not configs:
        raise SlotkitError(next(iter(failed.values())))
    for folder, reason in failed.items():
        say(f"{folder} cannot run: {reason}")

    unreadable: dict[str, str] = {}
    for number, (folder, config) in enumerate(configs.items(), 1):
        say(f"Run {number} of {len(configs)}: {folder}")
        try:
            unreadable |= train(config, out=folder).unreadable
        except Exception as error:  # a user's own part may fail in any way
            if process_group().size > 1 and not isinstance(error, SharedError):
                raise
            failed[folder] = str(error) if isinstance(error, SlotkitError) else repr(error)
            say(f"{folder} failed: {failed[folder]}")
    return Swept([folder for folder in configs if folder not in failed], failed, unreadable)


def _combinations(
    grid: dict[str, list[Any]], together: Sequence[Sequence[str]]
) -> list[dict[str, Any]]:
    """Each combination. Seeds vary fastest."""
    if any(isinstance(keys, str) for keys in together):  # one group, given without its list
        together = [together]  # type: ignore[list-item]
    order = sorted(grid, key=lambda key: key == "seed")
    groups: dict[str, tuple[str, ...]] = {key: (key,) for key in order}
    for keys in together:
        if wrong := [key for key in keys if key not in grid]:
            raise unknown("key of the grid:", wrong[0], grid)
        joined = tuple(dict.fromkeys(other for key in keys for other in groups[key]))
        if len({len(grid[key]) for key in joined}) > 1:
            raise SlotkitError(
                f"{' and '.join(joined)} vary together, so give each as many values."
            )
        groups |= dict.fromkeys(joined, joined)
    axes = [
        [{key: grid[key][n] for key in keys} for n in range(len(grid[keys[0]]))]
        for keys in dict.fromkeys(groups.values())
    ]
    if math.prod(map(len, axes)) > MAX_RUNS:
        raise SlotkitError(f"A sweep takes up to {MAX_RUNS:,} runs. Split the grid.")
    return [functools.reduce(operator.or_, choice, {}) for choice in itertools.product(*axes)]


def _folder_name(settings: dict[str, Any], labels: dict[str, str]) -> str:
    """A folder's name, with the seed last. The device affects no run, so it is left out."""
    keys = sorted((key for key in settings if key != "device"), key=lambda key: key == "seed")
    name = ",".join(_name_piece(labels.get(key, key), settings[key]) for key in keys) or "run"
    if len(name) <= _LONGEST_NAME:
        return name
    start, _, end = name.rpartition(",")
    return f"{start[:60]}-{_hash(start)},{end}"


def _name_piece(label: str, value: Any) -> str:
    """`label=value` in characters that are safe in file names and shells.

    If it has to be altered, a hash is added to keep different values distinct.
    """
    text = f"{label}={value}"
    if re.fullmatch(r"[\w.=+-]{1,48}", text, re.ASCII):
        return text
    plain = re.sub(r"[^\w.=+-]+", "_", f"{label}={str(value)[-24:]}", flags=re.ASCII)
    return f"{plain[:40]}-{_hash(text)}"


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:6]


def _key(config: Config, by_root: bool) -> str:
    return json.dumps([config.essence(), by_root and str(config.data.get("root"))], sort_keys=True)


def _earlier_runs(out: Path, by_root: bool) -> dict[str, Path]:
    """The runs in `out`, keyed by config, since a wider grid would name them differently."""
    found = {}
    for folder in runs_in(out):
        with suppress(SlotkitError):
            found[_key(Run(folder).config(), by_root)] = folder
    return found
