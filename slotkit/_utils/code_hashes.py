"""Hashes of plug-ins' code, so that the cache never serves what an older version computed."""

import dis
import functools
import hashlib
import sys
import types
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch

# These packages are identified by their version, and their source is not hashed. Changes to
# slotkit's core are covered by the cache's format number (`_FORMAT` in data/loader.py).
_LIBRARIES = {"slotkit", "numpy", "timm", "torch", "torchvision", *sys.stdlib_module_names}
_LITERALS = (bool, int, float, str, bytes, type(None))
_MUTATORS = {"add", "append", "clear", "extend", "insert", "pop", "setdefault", "update"}


def code_hash(classes: Iterable[type]) -> str:
    """A hash of the packages that define these classes and their bases.

    A notebook can redefine a class with no file changing, and a file can change after it was
    imported. So the loaded code is hashed too, with the functions and constants that it uses.
    """
    bases = {base for cls in classes for base in cls.__mro__}
    pieces = {package_hash(name) for name in {base.__module__.partition(".")[0] for base in bases}}
    for base in bases:
        package = base.__module__.partition(".")[0]
        if package not in _LIBRARIES:
            pieces.add(repr(list(_loaded_code(base, package, set()))))
    return hashlib.sha256(repr(sorted(pieces)).encode()).hexdigest()


def package_hash(module: str) -> str:
    """A hash of every source file in the package that holds `module`."""
    name = module.partition(".")[0]
    package = sys.modules.get(name)
    if name in _LIBRARIES:
        return str(getattr(package, "__version__", ""))
    files = [file for top in getattr(package, "__path__", ()) for file in Path(top).rglob("*.py")]
    hasher = hashlib.sha256()
    for file in sorted(files) or [Path(getattr(package, "__file__", None) or "")]:
        hasher.update(file.read_bytes() if file.is_file() else b"")
    return hasher.hexdigest()


def _loaded_code(value: Any, package: str, seen: set[int]) -> Iterator[object]:
    """The bytecode and constants that `value` uses in `package`, and hashes of other packages."""
    value = getattr(value, "fget", None) or getattr(value, "__func__", value)
    if isinstance(value, _LITERALS):
        yield value
    elif isinstance(value, torch.Tensor):
        raw = value.detach().cpu().contiguous().flatten().view(torch.uint8).numpy()
        yield value.shape, hashlib.sha256(raw.data).hexdigest()
    elif isinstance(value, np.ndarray | np.generic):
        yield value.shape, hashlib.sha256(value.tobytes()).hexdigest()
    elif isinstance(value, tuple | frozenset):
        for item in value if isinstance(value, tuple) else sorted(value, key=repr):
            yield from _loaded_code(item, package, seen)
    elif isinstance(value, types.CodeType):
        yield value.co_code, value.co_names
        yield from _loaded_code(value.co_consts, package, seen)
    elif isinstance(value, list | dict) and id(value) not in seen:
        seen.add(id(value))
        items = value.items() if isinstance(value, dict) else value
        yield from _loaded_code(tuple(items), package, seen)
    elif isinstance(value, type | types.FunctionType | types.ModuleType) and id(value) not in seen:
        seen.add(id(value))
        module = value.__name__ if isinstance(value, types.ModuleType) else value.__module__
        home = (module or "").partition(".")[0]
        if home != package:
            yield package_hash(home)
        if home == package or hasattr(value, "__wrapped__"):
            yield from _loaded_code(_dependencies(value), package, seen)


def _dependencies(value: Any) -> tuple[Any, ...]:
    """A class's or module's attributes; or a function's code, defaults and outer names."""
    if hasattr(value, "__wrapped__"):
        return (value.__wrapped__,)
    if not isinstance(value, types.FunctionType):
        functions = [x for x in vars(value).values() if isinstance(x, types.FunctionType)]
        state = {name for function in functions for name in _state_names(function.__code__)}
        state.add("__hash__")  # attrs writes a number into it that differs in every process
        state.add("__annotate_func__")  # it refers to every attribute of its class, state included
        return tuple(
            x
            for name, x in vars(value).items()
            if name not in state and (callable(x) or not name.startswith("__"))
        )
    code = value.__code__
    cells = (cell.cell_contents for cell in value.__closure__ or ())
    outer = value.__globals__ | dict(zip(code.co_freevars, cells, strict=True))
    constants = sorted(_names_used(code, "LOAD") - _state_names(code))
    defaults = (value.__defaults__, *(value.__kwdefaults__ or {}).values())
    return (code, defaults, *(outer[name] for name in constants if name in outer))


@functools.cache
def _state_names(code: types.CodeType) -> set[str]:
    """The names that `code` assigns to or changes, such as a counter or a log: no constants."""
    steps = [(x, x.positions and x.positions[::2]) for x in dis.get_instructions(code)]
    # In `log.append(x)` and `counts[key] = x`, the change starts where the name does in the source.
    changes = {
        start
        for step, start in steps
        if step.opname == "STORE_SUBSCR"
        or (step.opcode in dis.hasname and step.argval in _MUTATORS)
    }
    changed = {x.argval for x, start in steps if start in changes and isinstance(x.argval, str)}
    nested = (_state_names(x) for x in code.co_consts if isinstance(x, types.CodeType))
    return changed.union(_names_used(code, "STORE"), *nested)


@functools.cache
def _names_used(code: types.CodeType, action: str) -> set[str]:
    """The global, enclosing and (if stored) attribute names that `code` loads or stores."""
    wanted = (f"{action}_GLOBAL", f"{action}_DEREF", "STORE_ATTR" if action == "STORE" else "")
    names = {step.argval for step in dis.get_instructions(code) if step.opname in wanted}
    nested = (_names_used(x, action) for x in code.co_consts if isinstance(x, types.CodeType))
    return names.union(*nested)
