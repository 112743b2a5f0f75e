"""slotkit's error and warning classes, and the error for an unknown name."""

import difflib
import warnings
from collections.abc import Iterable


class SlotkitError(ValueError):
    """A mistake that the user can put right. The message gives the cause and the remedy."""


class SlotkitWarning(UserWarning):
    """The work goes on, but its result may not be what the user meant."""


def warn(message: str) -> None:
    warnings.warn(message, SlotkitWarning, stacklevel=3)


def unknown(what: str, name: str, choices: Iterable[str]) -> SlotkitError:
    """The error for a name that is not among `choices`. It suggests the closest match."""
    choices = sorted(choices)
    nearest = difflib.get_close_matches(name, choices, n=1, cutoff=0.5)
    guess = f" Did you mean '{nearest[0]}'?" if nearest else ""
    listing = f"Choose from: {', '.join(choices)}." if choices else "There are none."
    return SlotkitError(f"Unknown {what} '{name}'.{guess} {listing}")


def reason_of(error: BaseException) -> str:
    """The start of another library's message, on one line."""
    return " ".join(str(error).split())[:200] or type(error).__name__
