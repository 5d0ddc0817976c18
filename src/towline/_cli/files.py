"""Text files, however an editor or a shell saved them."""

from __future__ import annotations

import json
import sys
from pathlib import Path

from towline._common.errors import ConfigError


def name(path: str) -> str:
    return "standard input" if path == "-" else path


def read(path: str) -> str:
    """UTF-8, UTF-16 or UTF-32, with every line ending made a newline."""
    try:
        data = sys.stdin.buffer.read() if path == "-" else Path(path).read_bytes()
        return data.decode(json.detect_encoding(data)).lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ConfigError(f"{name(path)}, line {line}: this is not UTF-8 text; save the file as UTF-8") from None
