"""What `Client` and `AsyncClient` share: how they are made."""

from __future__ import annotations

from collections.abc import Iterable
from typing import ClassVar

from towline._client.core import Core, MetaSource
from towline._common.defaults import MAX_PAYLOAD
from towline._db import passwords
from towline._jobs.events import Listener


class BaseClient:
    _is_async: ClassVar[bool]

    def __init__(
        self,
        url: str | None = None,
        *,
        notify: str | bool | None = None,
        listeners: Iterable[Listener] = (),
        meta: MetaSource | None = None,
        max_payload: int = MAX_PAYLOAD,
        password: passwords.PasswordFunction | None = None,
    ) -> None:
        named = None if password is None else passwords.name_of(password)
        self._core = Core(url, notify, listeners, meta, max_payload, is_async=self._is_async, password=named)

    def __repr__(self) -> str:
        return f"<{'AsyncClient' if self._is_async else 'Client'} {self._core}>"
