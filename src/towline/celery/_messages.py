"""A Celery message as a job's arguments, and back.

    {"args": [2, 3], "kwargs": {}, "_celery": {"headers": {"id": "..."}, "canvas": {"chain": [...]}}}

With any serializer but JSON, or where the caller has hidden the arguments, `args` and `kwargs` are only Celery's
descriptions of them, and the real ones are in `body`. Arguments with no `_celery` are the task's keywords.
"""

from __future__ import annotations

import base64
from collections.abc import Collection, Mapping
from typing import Any, Final, NamedTuple

import msgspec
from kombu import compression, serialization
from kombu.utils.encoding import bytes_to_str, ensure_bytes

MARK: Final = "_celery"
JSON: Final = "application/json"

#: What each header is unless the message says otherwise.
_HEADERS: Final[Mapping[str, object]] = {
    **dict.fromkeys(("shadow", "eta", "expires", "group", "group_index", "parent_id", "stamped_headers")),
    "lang": "py",
    "retries": 0,
    "timelimit": [None, None],
    "ignore_result": False,
    "replaced_task_nesting": 0,
    "stamps": {},
}
_CANVAS: Final = dict.fromkeys(("callbacks", "errbacks", "chain", "chord"))


class Message(NamedTuple):
    args: Any
    kwargs: Any
    headers: dict[str, Any]
    canvas: dict[str, Any]
    #: The exchange, the routing key, the priority and any other `properties`, as the caller gave them.
    delivery: dict[str, Any]


class Headers(msgspec.Struct):
    """Those that are read without running the application's serializer."""

    id: str | None = None
    group: str | None = None
    parent_id: str | None = None
    root_id: str | None = None
    timelimit: tuple[float | None, float | None] = (None, None)


class _Envelope(msgspec.Struct):
    headers: Headers


class _Stored(msgspec.Struct):
    envelope: _Envelope = msgspec.field(name=MARK)


_read_stored: Final = msgspec.json.Decoder(_Stored).decode


def encode(message: Message, serializer: str, compressor: str | None, hidden: bool) -> str:
    headers = {name: value for name, value in message.headers.items() if _HEADERS.get(name, ...) != value}
    headers.pop("task", None)
    shown = headers.pop("argsrepr", None), headers.pop("kwargsrepr", None)
    envelope: dict[str, Any] = {"headers": headers}
    if message.delivery:
        envelope["delivery"] = message.delivery
    if serializer == "json" and not (compressor or hidden):
        if canvas := {name: value for name, value in message.canvas.items() if value is not None}:
            envelope["canvas"] = canvas
        shown = message.args, message.kwargs
    else:
        kind, encoding, body = serialization.dumps((message.args, message.kwargs, message.canvas), serializer)
        if compressor:
            body, envelope["compression"] = compression.compress(body, compressor)
        envelope |= {"content_type": kind, "content_encoding": encoding, "body": to_text(body)}
    return to_json({"args": shown[0], "kwargs": shown[1], MARK: envelope})


def decode(text: str, accept: Collection[str] | None) -> Message:
    """Raises `ContentDisallowed` for a body whose type is not in `accept`."""
    stored = from_json(text)
    if (envelope := stored.get(MARK)) is None:
        return Message([], stored, {**_HEADERS, "stamps": {}, "ignore_result": None}, dict(_CANVAS), {})
    headers = {**_HEADERS, "stamps": {}, **envelope["headers"]}
    if "body" in envelope:
        body = base64.b64decode(envelope["body"])
        if "compression" in envelope:
            body = compression.decompress(body, envelope["compression"])
        args, kwargs, canvas = serialization.loads(body, envelope["content_type"], envelope["content_encoding"], accept)
        headers |= {"argsrepr": stored["args"], "kwargsrepr": stored["kwargs"]}
    else:
        serialization.loads("", JSON, "utf-8", accept)  # an application that signs its messages refuses plain JSON
        args, kwargs, canvas = stored["args"], stored["kwargs"], envelope.get("canvas", {})
    return Message(args, kwargs, headers, _CANVAS | canvas, envelope.get("delivery", {}))


def headers_of(text: str) -> Headers:
    try:
        return _read_stored(text).envelope.headers
    except msgspec.DecodeError:  # it has none, or has a NaN, which Celery's JSON allows
        try:
            return msgspec.convert(from_json(text)[MARK]["headers"], Headers)
        except Exception:
            return Headers()


def to_json(value: object) -> str:
    """Celery's JSON, which keeps dates, decimals and the types that an application has registered."""
    text: str = bytes_to_str(serialization.dumps(value, "json")[2])
    return text


def from_json(text: str) -> Any:
    return serialization.loads(text, JSON, "utf-8", force=True)


def to_text(payload: str | bytes) -> str:
    return base64.b64encode(ensure_bytes(payload)).decode()
