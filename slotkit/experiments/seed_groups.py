"""Grouping runs that differ only in their seed into rows of a table, and naming those rows."""

import json
import os
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import attrs

from slotkit import weights
from slotkit._utils.errors import SlotkitError, unknown
from slotkit.config.schema import Config
from slotkit.runs.folder import Run
from slotkit.runs.provenance import first_difference

_SWEEP_FOLDER = re.compile(r"run|[\w.]+=.*")


@attrs.define
class _Group:
    settings: dict[str, Any]
    state: str
    is_of_runs: bool
    sources: list[str] = attrs.Factory(list)
    seeds: dict[int, str] = attrs.Factory(dict)
    made_from: dict[str, Any] = attrs.Factory(dict)


def rows_of(located: Mapping[str, tuple[Config, Run | None]]) -> dict[str, list[str]]:
    """Group runs and recipes into rows, and return each row's members by its name.

    Runs are grouped by the config that they were trained with, without the present overrides.
    """
    groups: dict[str, _Group] = {}
    for source, (config, run) in located.items():
        trained = (run.config() if run else config).essence()
        settings = {k: v for k, v in trained.items() if k != "seed" and not k.startswith("eval.")}
        step, steps = weights.step_of(run.weights_file) if run else 0, trained["train.steps"]
        state = "" if step in (None, steps) else f", step {step:,} of {steps:,}"
        state = ", untrained" if state and not run else state
        record = run.record() if run else {}
        images = record.get("image_list_hash") if run else source
        key = json.dumps([settings, config.eval.metrics, state, images], sort_keys=True)
        group = groups.setdefault(key, _Group(settings, state, run is not None))
        if step is not None and (twin := group.seeds.setdefault(trained["seed"], source)) != source:
            raise SlotkitError(f"{twin} and {source} have one config and one seed. Leave one out.")
        made_from = record.get("sources", {})
        if changed := first_difference(made_from, group.made_from):
            raise SlotkitError(
                f"{group.sources[0]} and {source} have one config, but are not seeds of one "
                f"experiment: {changed} had been replaced. Compare them apart."
            )
        group.made_from.update(made_from)
        group.sources.append(source)

    of_runs = [group for group in groups.values() if group.is_of_runs]
    folders = [Path(source) for group in of_runs for source in group.sources]
    is_one_folder = len({folder.parent for folder in folders}) == 1
    is_a_sweep = is_one_folder and all(_SWEEP_FOLDER.fullmatch(folder.name) for folder in folders)
    axes = _varied_keys([group.settings for group in of_runs]) if is_a_sweep else {}
    names = [
        (_name_by_settings(group, axes) or _name_by_folders(group.sources, is_one_folder))
        + group.state
        for group in groups.values()
    ]
    uses = Counter(names)
    return {
        name if uses[name] == 1 else f"{name} ({group.sources[0]})": group.sources
        for name, group in zip(names, groups.values(), strict=True)
    }


def renamed(rows: Mapping[str, list[str]], names: Mapping[str, str]) -> dict[str, list[str]]:
    """The rows with new names, each of which is given by a row's name or by one of its runs."""
    new = {name: name for name in rows}
    for old, name in names.items():
        path = Path(old).expanduser().resolve()
        of_runs = [row for row, runs in rows.items() if path in (Path(x).resolve() for x in runs)]
        if not (found := [old] if old in rows else of_runs):
            raise unknown("row", str(old), rows)
        new[found[0]] = name
    if len(set(new.values())) < len(new):
        raise SlotkitError("Two rows would have one name. Give each its own.")
    return {new[name]: runs for name, runs in rows.items()}


def _varied_keys(rows: Sequence[dict[str, Any]]) -> dict[str, str]:
    """A short label for each key whose value differs between rows.

    An option is left out if it differs only because the rows use different parts.
    """
    keys, varied = list(dict.fromkeys(key for row in rows for key in row)), []
    for key in keys:
        parts = [k for k in keys if k != key and k.endswith(".name") and key.startswith(k[:-4])]
        values = defaultdict(set)
        for row in rows:
            values[tuple(map(row.get, parts))].add(repr(row.get(key)))
        if any(len(found) > 1 for found in values.values()):
            varied.append(key)
    return short_labels(varied)


def short_labels(keys: Sequence[str]) -> dict[str, str]:
    """A label for each dotted key: its last word if that is unique, or else the whole key."""
    whole = {key: key.removesuffix(".name") for key in keys}
    endings = Counter(name.rpartition(".")[2] for name in whole.values())
    return {k: x if endings[end := x.rpartition(".")[2]] > 1 else end for k, x in whole.items()}


def _name_by_settings(group: _Group, axes: dict[str, str]) -> str:
    """Name a row of a sweep by its settings.

    The folders' names will not do, since the grid may have gained keys after they were made.
    """
    keys = [key for key in axes if group.is_of_runs and key in group.settings]
    return ",".join(f"{axes[key]}={group.settings[key]}" for key in keys)


def _name_by_folders(runs: list[str], is_beside_the_others: bool) -> str:
    """Name a row by the common start of its folders' names, without the seed."""
    if len(runs) == 1:
        shared = re.sub(r",seed=\d+$", "", str(Path(runs[0])))
    else:
        shared = os.path.commonprefix([str(Path(run)) for run in runs])  # noqa: RUF071
        shared = shared.rstrip("0123456789").removesuffix("=").removesuffix("seed")
        shared = shared.rstrip(f"-_.,{os.sep}") or runs[0]
    return (Path(shared).name if is_beside_the_others else "") or shared
