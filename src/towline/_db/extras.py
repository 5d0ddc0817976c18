"""Importing the libraries that come with an extra."""

import importlib
import re
from contextlib import suppress
from typing import Any

from towline._common.errors import ConfigError


def require(module: str, extra: str) -> Any:
    """Import an optional library, or say how to get it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        library = module.partition(".")[0]
        if library == "psycopg" and "pq wrapper" in str(error):
            message = 'psycopg cannot find libpq: install the system\'s libpq, or run `pip install "psycopg[binary]"`'
        else:
            message = f"{library} is needed, and cannot be imported ({error}): {how_to_install(extra)}"
        raise ConfigError(message) from error


def how_to_install(extra: str) -> str:
    """The command names the extra's libraries. A package index may have something else under our own name."""
    from importlib import metadata

    with suppress(metadata.PackageNotFoundError):
        declared = "\n".join(metadata.requires("towline") or ())
        if libraries := re.findall(rf"^(.+?) *; extra == .{extra}.$", declared, re.MULTILINE):
            quoted = " ".join(f'"{library}"' for library in libraries)  # the only quotes that every shell takes
            return f"for the extra towline[{extra}], run `pip install {quoted}`"
    return f'for the extra towline[{extra}], run `pip install ".[{extra}]"` in a checkout of Towline'
