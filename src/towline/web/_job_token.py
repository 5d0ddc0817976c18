"""A signed token that lets its bearer follow one job. It needs none of the web libraries."""

from __future__ import annotations

import base64
import hmac
import math
import time
from collections.abc import Iterable
from typing import Any, Final, NamedTuple

import msgspec

from towline._client.arguments import JobLike
from towline._common import clock
from towline._common.errors import ConfigError
from towline._tasks.call import job_id
from towline._tasks.topic import Topic, topic_name

#: Whoever has one token can try secrets against it for as long as they like.
_SHORTEST_SECRET: Final = 16
#: The token is part of a URL, and servers refuse long ones.
_LONGEST_TOKEN: Final = 4_000


class Grant(NamedTuple):
    job: int
    topics: tuple[str, ...]
    expires_at: int  # seconds since the epoch


def job_token(
    job: JobLike,
    *,
    secret: str | bytes,
    topics: Iterable[Topic[Any] | str] = (),
    expires: clock.Duration = 900,
) -> str:
    """A token for `create_live_app`, which shows this job's state, progress and `topics` for `expires` seconds.

    It is safe in a URL. It is signed, not encrypted, so its bearer can read the job's id and the topics' names.
    """
    key = check_secret(secret)
    if isinstance(topics, str | Topic) or not isinstance(topics, Iterable):
        raise ConfigError("topics takes a list of topics; for one, write topics=[topic]")
    seconds = clock.seconds(expires, "expires")
    if not 0 < seconds < clock.FOREVER / clock.SECOND:
        raise ConfigError("expires must be a finite time above zero, since a token cannot be taken back")
    grant = Grant(job_id(job), tuple(dict.fromkeys(map(topic_name, topics))), math.ceil(time.time() + seconds))
    body = _text(msgspec.json.encode(grant))
    if len(body) > _LONGEST_TOKEN:
        raise ConfigError("these topics would make the token too long for a URL; name fewer, or make several tokens")
    return f"{body}.{_signature(body, key)}"


def read_token(token: str, key: bytes) -> Grant | None:
    """None unless it was signed with this key. It may have expired."""
    body, _, signature = token.partition(".")
    if not (token.isascii() and hmac.compare_digest(signature, _signature(body, key))):
        return None
    return msgspec.json.decode(base64.urlsafe_b64decode(body + "=="), type=Grant)


def check_secret(secret: object) -> bytes:
    if not isinstance(secret, str | bytes) or len(secret) < _SHORTEST_SECRET:
        raise ConfigError(
            f"the secret must have {_SHORTEST_SECRET} characters or more; `openssl rand -hex 32` makes one"
        )
    return secret if isinstance(secret, bytes) else secret.encode(errors="surrogatepass")


def _signature(body: str, key: bytes) -> str:
    # The prefix keeps it apart from whatever else the application signs with this secret.
    return _text(hmac.digest(key, b"towline job token " + body.encode(), "sha256"))


def _text(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).decode().rstrip("=")
