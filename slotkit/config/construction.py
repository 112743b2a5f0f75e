"""Checking a part's name and options from a config, and constructing the part."""

from collections.abc import Mapping, Sequence
from typing import Any

from slotkit import options
from slotkit._utils.errors import SlotkitError
from slotkit.config.merging import merge
from slotkit.registry import KINDS, MODEL_SIZES, SIZES, available, installed

Spec = str | Mapping[str, Any]
"""A part's name, or a table of its `name` and options."""

HOLD_OUT = "hold_out"
"""The name of an option that every data set has, and that the core applies."""


def resolve(kind: str, spec: Spec, where: str, nearby: Sequence[str] = ()) -> dict[str, Any]:
    """A table of the part's name and all its options, checked, with the defaults written out.

    A run stores this table, so a later change of a default does not change the run. `where` is the
    config key, for messages. `nearby` lists other keys that a misplaced option may have been meant
    for.
    """
    given = dict(spec) if isinstance(spec, Mapping) else {"name": spec}
    name = given.pop("name", None)
    if not isinstance(name, str):
        raise SlotkitError(f"{where} needs the name of a registered {kind}, not {spec!r}.")
    stages = available(f"after_{kind}") if f"after_{kind}" in KINDS else []
    if name in stages and name not in available(kind):
        raise SlotkitError(
            f"{name} is a stage that follows the {kind}. Its options belong in "
            f"model.after_{kind}.{name}, and those of {where}.inner in {where}."
        )
    factory = installed().find(kind, name).load()
    _refuse_moved_keys(factory, given, where, nearby)
    if size := min(given.keys() & MODEL_SIZES, default=None):
        raise SlotkitError(f"{where}.{size} is shared by all parts: set model.{size} instead.")
    if kind == "dataset" and "root" in given and "root" not in options.keywords(factory):
        raise SlotkitError(f"The data set '{name}' reads no files, so it takes no --data.")
    wrapped = _wrapped_kinds(factory)
    inner: dict[str, Any] = {}
    for key, inner_kind in wrapped.items():
        default = options.keywords(factory)[key].default
        if isinstance(default, Mapping):
            given[key] = merge(default, given.get(key, {}))
        if key in given:
            inner[key] = resolve(inner_kind, given.pop(key), f"{where}.{key}")
    common = (HOLD_OUT,) if kind == "dataset" else ()
    for key in given.keys() & common:
        if (value := given.pop(key)) not in (None, "none"):
            inner[key] = options.conform(value, str, f"{where}.{key}")
    nested = [f"{key}.{option}" for key in wrapped for option in inner.get(key, ())]
    own = options.checked(factory, given, where, skip=(*SIZES, *wrapped), also=(*common, *nested))
    own = {key: value for key, value in own.items() if key in given or _fits_in_a_config(value)}
    return {"name": name, **own, **inner}


def _refuse_moved_keys(
    factory: Any, given: Mapping[str, Any], where: str, nearby: Sequence[str]
) -> None:
    """Refuse an option that has been renamed or moved, and name its new key."""
    renamed = getattr(factory, "renamed_options", {})
    for key in sorted(given.keys() - options.keywords(factory).keys()):
        moved = {f"{where}.{key}": x for x in nearby if x.endswith(f".{key}")}
        moved |= {f"{where}.{key}": f"{where}.{renamed[key]}"} if key in renamed else {}
        if key == "inner":
            inner = given[key] if isinstance(given[key], Mapping) else {}
            moved = {f"{where}.inner.{x}": f"{where}.{renamed.get(x, x)}" for x in inner}
            moved = moved or {f"{where}.inner": where}
        if moved:
            raise SlotkitError(
                " ".join(f"Write {new} in place of {old}." for old, new in moved.items())
            )


def construct(kind: str, spec: Spec, sizes: Mapping[str, Any], where: str) -> Any:
    """Build a part, handing it the `sizes` that its constructor names."""
    given = resolve(kind, spec, where)
    name = given.pop("name")
    factory = installed().find(kind, name).load()
    for key, inner_kind in _wrapped_kinds(factory).items():
        if key in given:
            given[key] = construct(inner_kind, given[key], sizes, f"{where}.{key}")
    parameters = options.keywords(factory)
    given |= {size: value for size, value in sizes.items() if size in parameters}
    for key, parameter in parameters.items():
        if key not in given and parameter.default is parameter.empty:
            remedy = "--data DIR" if f"{where}.{key}" == "data.root" else f"{where}.{key}"
            raise SlotkitError(f"The {kind} '{name}' needs its {key}: give {remedy}.")
    return factory(**given)


def packages(kind: str, spec: Mapping[str, Any]) -> dict[str, str]:
    """The package behind a resolved part and each part that it wraps, by `kind/name`."""
    entry = installed().find(kind, spec["name"])
    found = {f"{kind}/{entry.name}": entry.package}
    for key, inner_kind in _wrapped_kinds(entry.load()).items():
        if key in spec:
            found |= packages(inner_kind, spec[key])
    return found


def _wrapped_kinds(factory: Any) -> dict[str, str]:
    """The options that are themselves parts, such as `inner: Encoder`, with their kinds."""
    kinds = {key: getattr(p.annotation, "kind", "") for key, p in options.keywords(factory).items()}
    return {key: kind for key, kind in kinds.items() if kind in KINDS}


def _fits_in_a_config(default: Any) -> bool:
    """Whether a config file can hold `default`. One such as `nn.ReLU` or infinity is not stored."""
    try:
        options.conform(default, Any, "")
    except SlotkitError:
        return False
    return default not in (float("inf"), float("-inf"))
