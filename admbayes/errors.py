"""What the package raises and warns with."""

import difflib
import warnings
from collections.abc import Iterable
from pathlib import Path


class InputError(ValueError):
    """Input that cannot be used. The message names the place, the cause and the fix."""


class AdmbayesWarning(UserWarning):
    """Input that looks wrong, or a result that is unsafe to use."""


def warn(message: str) -> None:
    """Warn from the caller's own line, however deep in the package the cause was found."""
    warnings.warn(message, AdmbayesWarning, skip_file_prefixes=(str(Path(__file__).parent),))


def unknown(what: str, name: object, valid: Iterable[object], place: str = "") -> InputError:
    """The error for a name that is not one of `valid`, with the nearest match and the choices."""
    choices = [str(choice) for choice in valid]
    nearest = difflib.get_close_matches(str(name), choices, n=1)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    listed = ", ".join(choices[:30]) + (", ..." if len(choices) > 30 else "")
    opening = f"{place}: unknown" if place else "Unknown"
    return InputError(
        f"{opening} {what} {name!r}.{hint} " + (f"Choose from: {listed}." if choices else "There are none.")
    )
