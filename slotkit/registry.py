"""The registry of parts by kind and name, and the discovery of plug-ins. It imports no torch."""

import functools
import pkgutil
from collections.abc import Callable, Iterable
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from typing import Any

import attrs
import pluggy

from slotkit._utils.errors import SlotkitError, unknown, warn
from slotkit._utils.files import read_text

STAGE_KINDS = ("after_encoder", "after_grouper")
KINDS = (
    *("encoder", "after_encoder", "prior", "grouper", "after_grouper", "predictor", "decoder"),
    *("target", "loss", "augmentation", "metric", "refiner", "finder", "dataset"),
    *("recipe", "run", "converter", "command"),
)
CONFIG_FILE = "config.toml"
SCRIPT = "a script"

MODEL_SIZES = ("image_size", "num_slots", "slot_dim")
_LAYOUT_SIZES = ("feature_dim", "grid", "target_dim", "target_grid", "target_kind")
SIZES = (*MODEL_SIZES, *_LAYOUT_SIZES, "leaves_ground", "split", "void", "_items")
"""Keywords that slotkit fills in, for each constructor that asks for them."""

hookimpl = pluggy.HookimplMarker("slotkit")
"""Marks a plug-in's `slotkit_register(registry)` function."""


class _Hooks:
    @pluggy.HookspecMarker("slotkit")
    def slotkit_register(self, registry: Registry) -> None:
        """Add the plug-in's parts to `registry`."""


@attrs.frozen
class Entry:
    kind: str
    name: str
    target: Any
    package: str
    summary: str = ""

    def load(self) -> Any:
        if self.kind in ("recipe", "run") or not isinstance(self.target, str):
            return self.target
        try:
            return pkgutil.resolve_name(self.target)
        except Exception as error:
            raise SlotkitError(
                f"The {self.kind} '{self.name}' of {self.package} cannot be imported: {error!r}"
            ) from error


@attrs.define
class Registry:
    """What a plug-in's `slotkit_register` hook adds its parts to.

    Attributes:
        defaults: Under `"config"`, the table that every config starts from. Under `"demo"` and
            `"score"`, the recipes that those commands use. Under `"build"`, a function from the
            arguments of [`build`][slotkit.build] to defaults for them. Under `"items"`, the data
            set that reads a torch `Dataset`. Under `"clip_metrics"`, the usual scores of clips.
    """

    package: str = SCRIPT
    entries: list[Entry] = attrs.Factory(list)
    broken: list[str] = attrs.Factory(list)
    migrations: list[tuple[int, str]] = attrs.Factory(list)
    defaults: dict[str, Any] = attrs.Factory(dict)

    def add(self, kind: str, name: str, target: Any, summary: str = "") -> None:
        """Make `target` available under `name`.

        Args:
            kind: encoder, after_encoder, prior, grouper, after_grouper, predictor, decoder, target,
                loss, augmentation, metric, refiner, finder, dataset, recipe, run for trained
                weights, converter (see [`convert`][slotkit.convert]), or command for a subcommand.
            name: What users write in `build` and in configs.
            target: The class, or `"module:Class"` to import it on first use. For a recipe, the
                path of its TOML file; for a run, that of its folder.
            summary: One line for `slotkit list`.
        """
        replaced = [e for e in self.of_kind(kind) if (e.name, e.package) == (name, self.package)]
        self.entries = [e for e in self.entries if e not in replaced]
        self.entries.append(Entry(kind, name, target, self.package, summary))

    def add_recipes(self, folder: Path) -> None:
        """Add each TOML file in `folder` as a recipe. A first-line comment is its summary."""
        for path in sorted(folder.glob("[!.]*.toml")):
            first_line = read_text(path).partition("\n")[0]
            summary = first_line.lstrip("# ") if first_line.startswith("#") else ""
            self.add("recipe", path.stem, path, summary)

    def add_migration(self, old_format: int, target: str) -> None:
        """Have `"module:function"` update the config of each run of `old_format` or older.

        The function changes the table in place. If names of weights have changed too, it returns a
        dict from each old substring of a name to the new one.
        """
        self.migrations.append((old_format, target))

    def of_kind(self, kind: str) -> list[Entry]:
        if kind not in KINDS:
            raise unknown("kind", kind, KINDS)
        return sorted((e for e in self.entries if e.kind == kind), key=lambda e: e.name)

    def find(self, kind: str, name: str) -> Entry:
        claims = [e for e in self.of_kind(kind) if e.name == name]
        if not claims:
            error = unknown(kind, name, {e.name for e in self.of_kind(kind)})
            raise SlotkitError(" ".join([str(error), *self.broken]))
        if len(claims) > 1:
            raise SlotkitError(_clash(claims))
        return claims[0]

    def problems(self) -> list[str]:
        claims: dict[tuple[str, str], list[Entry]] = {}
        for entry in self.entries:
            claims.setdefault((entry.kind, entry.name), []).append(entry)
        return self.broken + [_clash(rivals) for rivals in claims.values() if len(rivals) > 1]


def _clash(claims: list[Entry]) -> str:
    packages = " and ".join(sorted(entry.package for entry in claims))
    return (
        f"The {claims[0].kind} '{claims[0].name}' is claimed by {packages}. "
        "Uninstall one, or rename its part."
    )


def discover(points: Iterable[EntryPoint]) -> Registry:
    """Collect every plug-in's entries. A broken plug-in does not affect the others."""
    found = Registry()
    for point in points:
        own = Registry(package=point.dist.name if point.dist else point.module)
        manager = pluggy.PluginManager("slotkit")
        manager.add_hookspecs(_Hooks)
        try:
            manager.register(point.load())
            manager.check_pending()
            if not manager.hook.slotkit_register.get_hookimpls():
                raise LookupError("it has no slotkit_register function marked @slotkit.hookimpl")
            manager.hook.slotkit_register(registry=own)
        except Exception as error:
            found.broken.append(f"The plug-in {point.value} of {own.package} is broken: {error!r}.")
        else:
            found.entries += own.entries
            found.migrations += own.migrations
            found.defaults |= own.defaults
    return found


@functools.cache
def installed() -> Registry:
    registry = discover(entry_points(group="slotkit"))
    for problem in registry.problems():
        warn(problem)
    return registry


def available(kind: str) -> list[str]:
    """The names of every installed part of one kind, such as `"grouper"` or `"recipe"`."""
    return sorted({entry.name for entry in installed().of_kind(kind)})


def is_recipe(source: object) -> bool:
    """Whether `source` names a recipe. A run folder of the same name wins."""
    return source in available("recipe") and not Path(str(source), CONFIG_FILE).is_file()


def register[T](kind: str, name: str) -> Callable[[T], T]:
    """A decorator that registers a part from a script or notebook.

    Running it again replaces the entry. A name that an installed package owns is refused.
    """

    def add(target: T) -> T:
        for entry in installed().of_kind(kind):
            if entry.name == name and entry.package != SCRIPT:
                raise SlotkitError(
                    f"The {kind} '{name}' belongs to {entry.package}. Choose another name."
                )
        installed().add(kind, name, target)
        return target

    return add
