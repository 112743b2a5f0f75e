"""Reading config files and overrides, and merging them: defaults, bases, the file, overrides."""

import tomllib
from collections.abc import Iterable, Iterator, Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from slotkit._utils.errors import SlotkitError
from slotkit._utils.files import read_text
from slotkit.config.migrations import RECORD_FILE, migrate
from slotkit.registry import CONFIG_FILE, STAGE_KINDS, installed, is_recipe

Overrides = Iterable[str] | Mapping[str, Any]
_LISTS = (*(("model", kind) for kind in STAGE_KINDS), ("train", "losses"))
_BENCH_MASK_SIZE = 256
_HERE = "{here}"  # stands for the folder of the config file that it is written in


def layered(
    defaults: Mapping[str, Any],
    source: str | PathLike[str] | Mapping[str, Any],
    overrides: Overrides,
) -> dict[str, Any]:
    """Merge `source` and then `overrides` into `defaults`. The result is not yet checked."""
    table = dict(defaults)
    for layer in _with_bases(source, Path()):
        table = _with_lists_as_tables(merge(table, layer))
    # Choosing another part discards the old part's options. So names are applied before options, in
    # whichever order the overrides were given.
    by_depth = sorted(
        parse_overrides(overrides).items(),
        key=lambda item: item[0].removesuffix(".name").count("."),
    )
    for key, value in by_depth:
        for step in reversed(key.split(".")):
            value = {step: value}
        table = _with_lists_as_tables(merge(table, value))
    return table


def _with_lists_as_tables(table: dict[str, Any]) -> dict[str, Any]:
    """Where a list of stages or losses is given as one part, put that part under its name."""
    for section, key in _LISTS:
        given = table[section].get(key) if isinstance(table.get(section), Mapping) else None
        name = given.get("name") if isinstance(given, Mapping) else given
        if isinstance(name, str) and name != "none":
            table = table | {section: {**table[section], key: {name: given}}}
    return table


def parse_overrides(overrides: Overrides) -> dict[str, Any]:
    """Values by dotted key. In `key=value`, the value is TOML, or else plain text."""
    if isinstance(overrides, Mapping):
        return dict(overrides)
    return {key: _parse_value(text) for key, text in _assignments(overrides)}


def changes_of(
    overrides: Overrides, data: str | PathLike[str] | None, named: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    """Merge the overrides with `data` and the `named` arguments that are not None."""
    named = {"data.root": data, **(named or {})}
    changes = parse_overrides(overrides) | {k: v for k, v in named.items() if v is not None}
    is_bench = changes.get("eval.void") == "bench"  # whose protocol has its own size of masks
    return {"eval.mask_size": _BENCH_MASK_SIZE} | changes if is_bench else changes


def parse_grid(grid: Mapping[str, Any] | Iterable[str]) -> dict[str, list[Any]]:
    """Each key's values. In `key=a,b`, a comma within brackets or quotes stays in its value."""
    if isinstance(grid, Mapping):
        parsed = {
            key: list(x) if isinstance(x, Iterable) and not isinstance(x, str | Mapping) else [x]
            for key, x in grid.items()
        }
    else:
        parsed = {}
        # A key may repeat, since a shell expands seed={0..2} into three arguments.
        for key, text in _assignments(grid):
            parsed.setdefault(key, []).extend(map(_parse_value, _split_at_commas(text)))
    if empty := [key for key, values in parsed.items() if not values]:
        raise SlotkitError(f"The grid has no value for {empty[0]}.")
    return parsed


def _assignments(words: Iterable[str]) -> Iterator[tuple[str, str]]:
    for word in [words] if isinstance(words, str) else words:
        key, equals, text = (piece.strip() for piece in word.partition("="))
        if not key or not equals:
            raise SlotkitError(f"'{word}' is not key=value. Write it as in train.steps=100.")
        yield key, text


def _parse_value(text: str) -> Any:
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        return {"True": True, "False": False}.get(text, text)


def _split_at_commas(text: str) -> list[str]:
    pieces: list[str] = []
    for piece in text.split(","):
        last = pieces[-1] if pieces else ""
        if last[:1] in ("[", "{", '"', "'") and _parse_value(last) == last:  # it is not yet closed
            pieces[-1] += f",{piece}"
        elif piece.strip():
            pieces.append(piece.strip())
    return pieces


def _with_bases(
    source: str | PathLike[str] | Mapping[str, Any], folder: Path, seen: tuple[Path, ...] = ()
) -> list[dict[str, Any]]:
    """The tables of `source` and of its chain of `base` files, with the first base first."""
    if isinstance(source, Mapping):
        table = dict(source)
    else:
        given = _locate(source, folder)
        path = given.resolve()
        if path in seen:
            raise SlotkitError(f"{path} is its own base. Remove one of the `base` lines.")
        try:
            table = _expand_here(tomllib.loads(read_text(path)), path.parent)
        except tomllib.TOMLDecodeError as error:
            raise SlotkitError(f"{path} is not valid TOML: {error}.") from None
        if given.name == CONFIG_FILE and given.with_name(RECORD_FILE).is_file():
            migrate(table, given.parent)
        folder, seen = path.parent, (*seen, path)
    base = table.pop("base", None)
    if base is None:
        return [table]
    if not isinstance(base, str):
        raise SlotkitError(f"base must name one recipe or file, not {base!r}.")
    return [*_with_bases(base, folder, seen), table]


def _expand_here(value: Any, folder: Path) -> Any:
    if isinstance(value, dict):
        return {key: _expand_here(item, folder) for key, item in value.items()}
    return value.replace(_HERE, str(folder)) if isinstance(value, str) else value


def _locate(source: str | PathLike[str], folder: Path) -> Path:
    path = folder / Path(source).expanduser()
    if not is_recipe(source):
        if path.is_file():
            return path
        if (path / CONFIG_FILE).is_file():
            return path / CONFIG_FILE
        if path.is_dir():
            raise SlotkitError(f"{path} is not a run: it has no {CONFIG_FILE}.")
        if not str(source).isidentifier():
            raise SlotkitError(f"There is no file, run or recipe at {path}.")
    return Path(installed().find("recipe", str(source)).target)


def merge(old: Any, new: Any) -> Any:
    """Merge `new` into `old`, recursively.

    A table with a `name` is a part, and a string is short for such a table. A part with another
    name replaces the old one, with all its options.
    """
    if isinstance(new, Mapping) and isinstance(old, str) and old != "none":
        old = {"name": old}
    if isinstance(old, Mapping) and "name" in old and isinstance(new, str) and new != "none":
        new = {"name": new}
    if not (isinstance(old, Mapping) and isinstance(new, Mapping)):
        return new
    if new.get("name", old.get("name")) != old.get("name"):
        return new
    return {**old, **{key: merge(old.get(key), value) for key, value in new.items()}}
