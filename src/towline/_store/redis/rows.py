"""A row as Redis keeps it: one string, so that one command reads or writes any number of them.

It is JSON values between commas and line breaks. A line break occurs nowhere else, so Lua can pick out or replace a
line without decoding it. Arguments and outputs have keys of their own, and the id is in the key.

Version 1 reads a row by position, so no field can be added. The column `extra` is in the hash `extras`, by id.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from operator import attrgetter, itemgetter
from typing import Any, Final, NamedTuple

import msgspec
from msgspec.structs import asdict

from towline._jobs.row import CLAIM_COLUMNS, COLUMNS, UNREAD, Claim, NewRow, Row

#: The scripts' patterns follow this order. A last line holds the revision, which each commit that locked it bumps.
_LINES: Final = (
    "state holder token",
    "attempt started_at worker",
    "kept_from finished_at place gate",
    "error_type",
    "error",
    "task queue",
    "watched failures crashes priority run_at part",
    "key_hash",
    "job_key",
    "created_at meta origin step fallback tick zone blockers waiting key_for entries runs ran",
)
_GETTERS: Final = [attrgetter(*line.split()) for line in _LINES]
_FIELDS: Final = [*" ".join(_LINES).split(), "revision", "id", "extra", "args", "output"]
_REVISION: Final = _FIELDS.index("revision")
_TO_ROW: Final = itemgetter(*map(_FIELDS.index, COLUMNS))
_TO_CLAIM: Final = itemgetter(*map(_FIELDS.index, CLAIM_COLUMNS))

_COUNTERS: Final = ("attempt", "failures", "crashes", "blockers", "waiting", "entries", "runs", "ran")
_BLANK: Final[dict[str, Any]] = {**dict.fromkeys(COLUMNS), **dict.fromkeys(_COUNTERS, 0), "step": 1}
_PLACEHOLDER: Final[Any] = msgspec.Raw(b"\0")

_encoder: Final = msgspec.json.Encoder()
_decode: Final = msgspec.json.Decoder().decode


class Stored(NamedTuple):
    row: Row
    text: bytes
    revision: int


def pack(*values: object) -> str:
    """Values as they are written in a row, and so in the names of indexes."""
    return _encoder.encode(values)[1:-1].decode()


def unpack(texts: Sequence[bytes]) -> list[list[Any]]:
    return _decode(b"[[%b]]" % b"],[".join(texts).replace(b"\n", b",")) if texts else []


def encode(row: Row, revision: int) -> str:
    lines = _encoder.encode_lines([get(row) for get in _GETTERS])
    return lines[1:].replace(b"\n[", b"\n").replace(b"]\n", b"\n").decode() + str(revision)


def decode(reply: Sequence[Sequence[Any]]) -> Iterator[Stored]:
    """The rows that exist, from what `jobs` in storage.lua answers."""
    ids, texts, extras, args, outputs = reply
    present = [index for index, text in enumerate(texts) if text]
    for index, fields in zip(present, unpack([texts[index] for index in present]), strict=True):
        fields += int(ids[index]), extras[index].decode() if extras and extras[index] else None
        if args:
            output = outputs[index]
            fields += (args[index] or b"").decode(), None if output is None else output.decode()
        else:
            fields += UNREAD, UNREAD
        yield Stored(Row(*_TO_ROW(fields)), texts[index], fields[_REVISION])


def numbers(text: bytes) -> list[int]:
    return _decode(b"[%b]" % text)  # type: ignore[no-any-return]


def claims(ids: bytes, texts: bytes, args: Iterable[bytes | None], extras: Sequence[bytes | None]) -> list[Claim]:
    found = []
    for fields, job_id, payload in zip(unpack([texts] if texts else []), numbers(ids), args, strict=True):
        fields += job_id, None, payload.decode() if payload else UNREAD
        found.append(Claim(*_TO_CLAIM(fields)))
    for claim, extra in zip(found, extras, strict=False):
        claim.extra = extra.decode() if extra else None
    return found


def inserted(new: NewRow, job_id: int, now: int) -> Row:
    return _row(new, job_id, now, now + new.delay if new.run_at is None else new.run_at)


def template(new: NewRow) -> dict[str, object]:
    """A row's text, cut where insert.lua will put its `run_at` and `created_at`."""
    text = encode(_row(new, 0, _PLACEHOLDER, _PLACEHOLDER), 0).split("\0")
    due = {"delay": str(new.delay)} if new.run_at is None else {"run_at": str(new.run_at)}
    return {"text": text, **due, "extra": new.extra or False}


def _row(new: NewRow, job_id: int, created_at: int, run_at: int) -> Row:
    fields = _BLANK | asdict(new)
    del fields["delay"]
    fields.update(id=job_id, created_at=created_at, run_at=run_at, watched=new.watched or 0)
    return Row(**fields)
