"""Text files, however an editor or a shell saved them."""

from __future__ import annotations

import codecs

from towline._common.errors import ConfigError

# UTF-32's mark starts with UTF-16's, so it is tried first.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def decode(data: bytes, name: str) -> str:
    """UTF-8, or what a byte order mark announces, with every line ending made a newline. It never guesses."""
    encoding = next((encoding for mark, encoding in _MARKS if data.startswith(mark)), "utf-8")
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ConfigError(f"{name}, line {line}: this is not UTF-8 text; save the file as UTF-8") from None
    if "\0" in text:
        raise ConfigError(f"{name} holds NUL bytes, so it is not UTF-8 text; save the file as UTF-8")
    return text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def read(path: str) -> str:
    try:
        with open(path, "rb") as file:
            return decode(file.read(), path)
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}") from None
