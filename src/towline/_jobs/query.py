"""What a person types into a search box, which is often pasted from a page or a terminal.

A query is made of `name=value` pairs (or `"name": value`) and of phrases, and a job must have them all. Letter case
never counts. In a phrase, neither do spacing and JSON's punctuation, so it matches however the text was laid out.
"""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterator, Sequence
from typing import Final, NamedTuple

from towline._common.stored import write

# These are slow to compile, so that is left to their first use.
_PAIR: Final = r"""(?x)
    (?: (?<!\S) (?P<name>\w+) = | "(?P<member>[^"\\]+)" : \s* )
    (?: "(?P<quoted>(?:[^"\\]|\\.)*+)" | (?P<bare>[^\s",{}\[\]\\\0]++) (?![\\\0]) )"""
_PUNCTUATION: Final = r'[\s"{}\[\],:=\\\0]+'
_ESCAPE: Final = r"\\(u[0-9a-fA-F]{4}|x[0-9a-fA-F]{2}|.)"
_CONTROLS: Final = {"n": "\n", "r": "\r", "t": "\t", "b": "\b", "f": "\f"}


class _Pair(NamedTuple):
    name: str
    value: str
    whole: bool  # it was in quotes; otherwise it may be only the value's first words

    def is_in(self, members: Sequence[tuple[str, str]]) -> bool:
        name, value = re.escape(self.name), re.escape(self.value)
        is_value = re.compile(value + (r"\Z" if self.whole else r"(?![^\s,])")).match
        # A text may spell out the pair itself, as a URL or an error's message does.
        spells_it = re.compile(rf'(?<!\w){name}(=|": ?)"?{value}(?![^\W_]|\.\d)').search
        return any((each == self.name and is_value(text)) or spells_it(text) for each, text in members)


class Query(NamedTuple):
    pairs: list[_Pair]
    #: Each is read in two ways: as it was typed, and with its backslashes as escapes.
    phrases: list[set[str]]
    #: See `patterns_for`.
    patterns: list[str]

    @classmethod
    def parse(cls, text: str) -> Query:
        text = unicodedata.normalize("NFC", text)
        pairs, phrases, patterns = [], [], []
        # An ellipsis is where a listing cut a value short. A NUL is left there, so that the rest is taken as a phrase.
        # `towline jobs` puts a semicolon between a job's arguments and its error, which are as far apart.
        for piece in re.sub("(?<=[}…]); ", "…", text.replace("...", "…")).replace("…", "\0…").split("…"):
            for found in re.finditer(_PAIR, piece):
                value = found["bare"] or _unescape(found["quoted"])
                pairs.append(_Pair(_fold(found["name"] or found["member"]), _fold(value), not found["bare"]))
                if re.fullmatch("0|[1-9][0-9]{0,14}", value):
                    patterns += patterns_for(int(value))
            for phrase in re.sub(_PAIR, "\1", piece).split("\1"):
                phrases.append({_flatten(_fold(each)) for each in (phrase, _unescape(phrase))} - {""})
        # "ss" may stand for a stored "ß".
        patterns += patterns_for(re.sub(f"{_ESCAPE}|[sS][sS]+", " ", text))
        return cls(pairs, list(filter(None, phrases)), patterns)

    def matches(self, values: Sequence[object]) -> bool:
        """`values` are plain JSON."""
        members = [(_fold(name), _fold(text)) for name, text in _members(values)]
        if not all(pair.is_in(members) for pair in self.pairs):
            return False
        text = _flatten(" ".join(map(" ".join, members))) if self.phrases else ""
        return all(any(reading in text for reading in phrase) for phrase in self.phrases)


def patterns_for(value: object) -> list[str]:
    """What the stored text of a job that has this JSON value is sure to match, however it was encoded. See `sift`."""
    if isinstance(value, str):
        return [word[:50].lower() for word in re.findall(r"\w+", value, re.ASCII)]
    if type(value) is int and abs(value) < 10**15:  # a larger one may be stored with an exponent
        return [str(abs(value)), f"[^a-z0-9]{abs(value)}[^a-z0-9]"]
    return []


def _members(values: Sequence[object]) -> Iterator[tuple[str, str]]:
    """Every value at any depth, in order, as its name and its text. An array or an object has no text of its own."""
    stack = [("", value) for value in reversed(values)]
    while stack:
        name, value = stack.pop()
        if isinstance(value, dict | list):
            yield name, ""
            stack += reversed(value.items() if isinstance(value, dict) else [("", each) for each in value])
        else:
            yield name, value if isinstance(value, str) else write(value)


def _fold(text: str) -> str:
    return text.lower() if text.isascii() else unicodedata.normalize("NFC", text).casefold()


def _flatten(text: str) -> str:
    return re.sub(_PUNCTUATION, " ", text).strip()


def _unescape(text: str) -> str:
    def character(found: re.Match[str]) -> str:
        code = found[1]
        return chr(int(code[1:], 16)) if len(code) > 1 else _CONTROLS.get(code, code)

    return re.sub(_ESCAPE, character, text).encode("utf-16", "surrogatepass").decode("utf-16", "replace")
