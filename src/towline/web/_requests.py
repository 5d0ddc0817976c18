"""Reading a request's parameters and JSON body, and refusing those that are wrong."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import date
from typing import Annotated, Any, Final, TypeVar

import msgspec
from fastapi import HTTPException, Query, Request

from towline._common import clock
from towline._common.errors import ConfigError
from towline._common.text import brief, suggest
from towline._jobs.states import State
from towline.web._store import WebStore

T = TypeVar("T")

#: What to say of the fields where the decoder's own words would not tell what is expected.
_EXPECTED: Final = {
    "delay": 'a number of seconds, such as 300 for five minutes, or "forever"',
    "expires": 'a number of seconds, or a time with its zone, such as "2030-01-31T09:00:00Z"',
    "key_until": 'a number of seconds, "finished" or "started"',
    "run_at": 'a time with its zone, such as "2030-01-31T09:00:00Z"',
}

Limit = Annotated[int, Query(ge=1, le=1000)]
InState = Annotated[list[State] | None, Query(description="Refuse unless the job is in one of these states.")]
AtStep = Annotated[int | None, Query(ge=1, description="Refuse unless the job is at this step.")]


@contextmanager
def bad_request() -> Iterator[None]:
    """Elsewhere a `ConfigError` is about the server's own settings. Here it is about what the request gave."""
    try:
        yield
    except ConfigError as error:
        raise HTTPException(422, str(error)) from None


def check_parameters(request: Request, known: Sequence[str]) -> None:
    """Ignoring a misspelt filter would list everything, perhaps to a script that deletes what it is given."""
    for name in request.query_params:
        if name not in known:
            hint = suggest(name, known) or f" There are {', '.join(known)}."
            raise HTTPException(422, f"{brief(name)} is not a parameter.{hint}")


async def read_body(request: Request, shape: type[T]) -> T:
    try:
        return msgspec.json.decode(await request.body() or b"{}", type=shape)
    except msgspec.ValidationError as error:
        field = str(error).rpartition(" - at `$.")[2].removesuffix("`")
        raise HTTPException(422, f"{field} must be {_EXPECTED[field]}" if field in _EXPECTED else str(error)) from None
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise HTTPException(400, f"the body must be a JSON object: {error}") from None


def check_size(store: WebStore, value: object, name: str) -> None:
    if (size := len(msgspec.json.encode(value))) > store.max_payload:
        raise HTTPException(413, f"{name} takes {size:,} bytes; the limit is {store.max_payload:,}")


def json_object(text: str | None, name: str) -> dict[str, Any] | None:
    try:
        return None if text is None else msgspec.json.decode(text, type=dict[str, Any])
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        raise HTTPException(422, f'{name} must be a JSON object, such as {{"name": "value"}}') from None


def day_or_time(text: str, name: str) -> date:
    try:
        return clock.day_or_time(text)
    except ValueError as error:
        raise HTTPException(422, f"{name} {error}") from None
