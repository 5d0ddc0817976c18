"""What a health check reports.

A database's `health.py` has the operation `settings(db)`, and perhaps `transactions(db, longer_than)`. Each returns
a list of these.
"""

from __future__ import annotations

import re
from typing import Literal, NamedTuple


class Finding(NamedTuple):
    level: Literal["ok", "warning", "problem"]
    check: str
    message: str
    fix: str | None = None


def ok(check: str, message: str) -> Finding:
    return Finding("ok", check, message)


def warning(check: str, message: str, fix: str) -> Finding:
    """Jobs run, but more slowly or less safely than they could."""
    return Finding("warning", check, message, fix)


def problem(check: str, message: str, fix: str) -> Finding:
    """Jobs do not run, or may be lost."""
    return Finding("problem", check, message, fix)


def numbers(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"[0-9]+", version)[:3]))


def server(product: str, version: str, oldest: str) -> Finding:
    if numbers(version) < numbers(oldest):
        return problem("server", f"{product} {version} is too old.", f"Upgrade to {product} {oldest} or later.")
    return ok("server", f"{product} {version}.")
