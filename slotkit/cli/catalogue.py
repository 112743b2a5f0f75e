"""The text of `slotkit list`: each part, with its options and their defaults."""

import inspect
import json
from collections.abc import Iterator, Sequence

import docstring_parser

from slotkit._utils.errors import unknown
from slotkit.options import keywords
from slotkit.registry import KINDS, SIZES, Entry, installed


def listing(wanted: Sequence[str]) -> Iterator[str]:
    """A line for each part; and for parts wanted by kind or name, a line for each option too."""
    entries = [entry for kind in KINDS for entry in installed().of_kind(kind)]
    if wrong := set(wanted) - {*KINDS, *(entry.name for entry in entries)}:
        raise unknown("kind or part", min(wrong), KINDS)
    entries = [entry for entry in entries if not wanted or {entry.kind, entry.name} & {*wanted}]
    width = max((len(entry.name) for entry in entries), default=0)
    for entry in entries:
        yield f"{entry.kind:13} {entry.name:{width}}  {entry.package}  {entry.summary}".rstrip()
        for option, (default, meaning) in options_of(entry).items() if wanted else ():
            yield f"    {f'{option}={default}':30}  {meaning}".rstrip()


def options_of(entry: Entry) -> dict[str, tuple[str, str]]:
    """Each option's default, as a config would write it, and its meaning. It imports the part."""
    if entry.kind in ("recipe", "run", "metric", "converter", "command"):
        return {}
    part = entry.load()
    bases = getattr(part, "__mro__", [part])[::-1]
    docs = (docstring_parser.parse(base.__doc__ or "") for base in bases)
    meanings = {p.arg_name: " ".join((p.description or "").split()) for d in docs for p in d.params}
    options = {name: p for name, p in keywords(part).items() if name not in SIZES}
    return {name: (_default_text(p.default), meanings.get(name, "")) for name, p in options.items()}


def _default_text(value: object) -> str:
    if isinstance(value, dict) and value.keys() == {"name"}:
        value = value["name"]
    if value is None or value is inspect.Parameter.empty:
        return "(unset)" if value is None else "(required)"
    return (
        value if isinstance(value, str) else json.dumps(value, separators=(",", ":"), default=repr)
    )
