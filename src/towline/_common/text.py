"""Making users' text safe to store and to show, and wording the parts of messages."""

from __future__ import annotations

import re
import reprlib
from collections.abc import Iterable, Mapping, Sequence

CONTROLS = "\x00-\x1f\x7f-\x9f\ud800-\udfff"
# These are slow to compile, so that is left to their first use.
UNSTORABLE = "[\x00\ud800-\udfff]"
# Line separators and direction overrides can also make a line read as something that it is not.
_UNPRINTABLE = f"[{CONTROLS}\u2028-\u202e\u2066-\u2069]"
_CUT = " [...] "

_repr = reprlib.Repr()
_repr.maxstring = _repr.maxother = 60


def scrub(text: str, limit: int) -> str:
    """Make text storable in `limit` bytes of UTF-8. It is cut in the middle, as a traceback's ends matter most."""
    text = re.sub(UNSTORABLE, "\ufffd", text)
    data = text.encode()
    if len(data) <= limit:
        return text
    half = (limit - len(_CUT)) // 2
    if half < 1:
        return data[: max(limit, 0)].decode(errors="ignore")
    return data[:half].decode(errors="ignore") + _CUT + data[-half:].decode(errors="ignore")


def printable(text: str, *, lines: bool = False) -> str:
    """Show as escapes whatever could steer a terminal or forge a log line. `lines` keeps newlines and tabs."""
    kept = "\n\t" if lines else ""
    return re.sub(_UNPRINTABLE, lambda found: found[0] if found[0] in kept else ascii(found[0])[1:-1], text)


def brief(value: object) -> str:
    """A repr that is short enough for an error message."""
    try:
        return printable(_repr.repr(value))
    except ValueError:  # an int with too many digits to print
        return f"a huge {type(value).__name__}"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def span(seconds: float) -> str:
    """A length of time, roughly: "4.2 s", "3 hours"."""
    for unit, size in (("days", 86_400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:,.0f} {unit}"
    return f"{seconds:.0f} s" if seconds >= 10 else f"{max(seconds, 0):.1f} s"


def period(seconds: float) -> str:
    """A length of time that someone set, exactly: "90 s", "30 days"."""
    for unit, size in (("day", 86_400), ("hour", 3600)):
        if seconds > 3600 and seconds % size == 0:
            return plural(int(seconds // size), unit)
    return f"{seconds:.6f}".rstrip("0").rstrip(".") + " s"


def lasting(seconds: float) -> str:
    """Like `span`, but in milliseconds below a second."""
    return f"{seconds * 1000:.0f} ms" if seconds < 1 else span(seconds)


def no_attribute(owner: object, name: str, instead: Mapping[str, str]) -> AttributeError:
    """The usual error, with what to use `instead` if the name is one from another queue's API."""
    advice = f"; use {instead[name]}" if name in instead else ""
    return AttributeError(f"{type(owner).__name__!r} object has no attribute {name!r}{advice}", name=name, obj=owner)


def suggest(word: object, choices: Iterable[str]) -> str:
    """A sentence to append to an error, naming the nearest choice if one is near."""
    from difflib import get_close_matches

    nearest = get_close_matches(str(word), list(choices), n=1)
    return f" Did you mean {nearest[0]!r}?" if nearest else ""


def first_few(names: Sequence[str]) -> str:
    return ", ".join(names[:3]) + (f" and {len(names) - 3:,} more" if len(names) > 3 else "")
