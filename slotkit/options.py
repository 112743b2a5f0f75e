"""The types of parts' options, and checking a user's values against those types.

Annotate an option with one of the types here, and a value out of range is refused by name.
"""

import functools
import inspect
import json
from annotationlib import Format, ForwardRef
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Annotated, Any, get_args

import pydantic
from pydantic import AfterValidator, Field

from slotkit._utils.errors import SlotkitError, unknown
from slotkit.registry import is_recipe

Count = Annotated[int, Field(ge=1)]
"""A whole number of 1 or more."""
Whole = Annotated[int, Field(ge=0)]
"""A whole number of 0 or more."""
Positive = Annotated[float, Field(gt=0)]
"""A number above 0."""
NonNegative = Annotated[float, Field(ge=0)]
"""A number of 0 or more."""
Share = Annotated[float, Field(ge=0, le=1)]
"""A number from 0 to 1."""
Side = Annotated[int, Field(ge=1, le=4096)]
"""A length in pixels, up to 4,096."""
Location = Annotated[Path, AfterValidator(lambda path: path.expanduser().resolve())]
"""A path, made absolute so that a saved run finds it from any folder."""


def _absolute_unless_recipe(text: str) -> str:
    return text if is_recipe(text) else str(Path(text).expanduser().resolve())


def _absolute_if_it_exists(text: str) -> str:
    return str(path.resolve()) if (path := Path(text).expanduser()).exists() else text


RecipeOrLocation = Annotated[str, AfterValidator(_absolute_unless_recipe)]
"""A recipe's name, or the path of a run or config file, made absolute."""
RunName = Annotated[str, AfterValidator(_absolute_if_it_exists)]
"""A run's folder, made absolute, or its name on the Hugging Face Hub."""

_STRICT = pydantic.ConfigDict(strict=True, allow_inf_nan=False, arbitrary_types_allowed=True)


def part(name: str, **options: Any) -> Any:
    """The default of an option that is itself a part: `inner: Encoder = part("dino")`."""
    return {"name": name, **options}


@functools.cache
def keywords(factory: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    """The parameters that `factory` takes by name, with their annotations evaluated."""
    try:
        signature = inspect.signature(factory, eval_str=True)
    except NameError:  # an annotation imported only for type checkers
        signature = inspect.signature(factory, annotation_format=Format.FORWARDREF)
    by_name = (inspect.Parameter.KEYWORD_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
    return {name: p for name, p in signature.parameters.items() if p.kind in by_name}


def checked(
    factory: Callable[..., Any],
    given: Mapping[str, Any],
    where: str,
    skip: Collection[str] = (),
    also: Collection[str] = (),
) -> dict[str, Any]:
    """`given` and the defaults of the other options, each as the type that `factory` declares.

    Args:
        factory: A class or function whose keywords are the options.
        given: The user's values.
        where: The config key that holds them, for messages.
        skip: Keywords that are not the user's to set.
        also: Options that are checked elsewhere, to suggest for a misspelt one.
    """
    parameters = {name: p for name, p in keywords(factory).items() if name not in skip}
    for name in given:
        if name not in parameters:
            raise unknown(f"option of {where}:", name, [*parameters, *also])
    return {
        name: conform(given[name], p.annotation, f"{where}.{name}") if name in given else p.default
        for name, p in parameters.items()
        if name in given or p.default is not p.empty
    }


def conform(value: Any, annotation: Any, where: str) -> Any:
    """`value` as `annotation` describes it. Only what a config file can hold is accepted."""
    if (
        annotation is inspect.Parameter.empty
        or isinstance(annotation, str)
        or _is_undefined(annotation)
    ):
        annotation = Any
    try:
        # Validating through JSON accepts a list for a tuple and text for a path, but not "5" for 5.
        return _adapter(annotation).validate_json(json.dumps(value, default=_plain))
    except pydantic.ValidationError as error:
        reason = error.errors()[0]["msg"].removeprefix("Input ")
        raise SlotkitError(f"{where} cannot be {value!r}: it {reason}.") from None
    except TypeError:
        raise SlotkitError(
            f"{where} cannot be {value!r}: an option is saved with the run, so it must be a "
            "number, text, true or false, or a list or table of those."
        ) from None


def storable(value: Any) -> Any:
    """`value` in TOML's types. TOML has no null, so a key that is None is left out."""
    if isinstance(value, Mapping):
        return {key: storable(item) for key, item in value.items() if item is not None}
    return json.loads(json.dumps(value, default=_plain))


def _plain(value: Any) -> Any:
    if isinstance(value, Path):
        return str(value)
    if getattr(value, "shape", None) == ():  # a NumPy scalar, as from a sweep over np.linspace
        return value.item()
    raise TypeError(value)


@functools.cache
def _adapter(annotation: Any) -> pydantic.TypeAdapter[Any]:
    return pydantic.TypeAdapter(annotation, config=_STRICT)


def _is_undefined(annotation: Any) -> bool:
    """Whether it names anything that is imported only for type checkers."""
    return isinstance(annotation, ForwardRef) or any(map(_is_undefined, get_args(annotation)))
