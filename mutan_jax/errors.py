"""The exceptions that need no traceback: for problems that a user can put right, and for those that may pass."""

import difflib
from collections.abc import Iterable, Sequence


class UserError(Exception):
    """Bad input or a bad setting. The message names the place and the cause, so it needs no traceback."""


class TransientError(Exception):
    """Storage failed in a way that may pass, so the same call is worth repeating."""


def unknown(what: str, name: str, known: Iterable[str]) -> UserError:
    """Returns the error for a misspelt name, with the nearest known one or else all of them."""
    choices = sorted(known)
    nearest = difflib.get_close_matches(name, choices, n=1)
    hint = f"Did you mean {nearest[0]!r}?" if nearest else f"Choose from: {', '.join(choices)}."
    return UserError(f"Unknown {what} {name!r}. {hint}")


def all_results[Result](results: Iterable[Result | UserError]) -> list[Result]:
    """Raises the first error among them."""
    found = []
    for result in results:
        if isinstance(result, UserError):
            raise result
        found.append(result)
    return found


def first_few(items: Sequence[object]) -> str:
    """Lists the start of what may be thousands of culprits."""
    shown = ", ".join(map(str, items[:3]))
    return shown if len(items) <= 3 else f"{shown} and {len(items) - 3:,} more"
