"""Passwords that rotate: a function of the application's gives one for each new connection.

An `Address` holds the function as `module:name`, so that child processes and the manager can import it.
"""

from __future__ import annotations

import inspect
import os
import sys
import threading
from collections.abc import Callable
from dataclasses import replace
from functools import reduce
from importlib import import_module
from typing import Final, TypeAlias

from towline._common.errors import ConfigError, StoreError
from towline._common.text import printable
from towline._db.address import Address
from towline._db.contract import Unavailable

PasswordFunction: TypeAlias = Callable[[], str]

VARIABLE: Final = "TOWLINE_PASSWORD_FUNCTION"


def name_of(function: PasswordFunction) -> str:
    """Errors never quote the value, which may be the password itself."""
    if not callable(function):
        raise ConfigError("password takes a function that returns the password; put a fixed one in the URL")
    name = f"{getattr(function, '__module__', '')}:{getattr(function, '__qualname__', '')}"
    try:
        is_global = _find(name) == function
    except (ImportError, AttributeError, ValueError):
        is_global = False
    if not is_global:
        raise ConfigError(
            "password must be a function at the top level of a module, so that other processes can import it; "
            "define one that calls this lambda, partial or method"
        )
    _check_plain(function, name)
    return name


def attach(address: Address, name: str | None = None) -> Address:
    """The address with this function, which outranks the URL's password, which outranks the variable's function."""
    if address.kind == "sqlite":
        return address
    if not (name or address.has_password) and (name := os.environ.get(VARIABLE, "").strip()):
        try:
            function = _find(name)
        except (ImportError, AttributeError, ValueError, TypeError):
            function = None
        if not callable(function):  # It is not quoted, in case someone has put the password there.
            raise ConfigError(f"{VARIABLE} must name a function that can be imported, as in shop.secrets:db_password")
        _check_plain(function, name)
    return replace(address, password_function=name) if name else address


def current(address: Address) -> Address:
    """The address with the password for a new connection."""
    if not (name := address.password_function):
        return address
    try:
        password: object = _find(name)()
    except Exception as error:  # Most likely the service that it asks is down, so workers wait and try again.
        reason = printable(f"{type(error).__name__}: {error}".partition("\n")[0])
        raise Unavailable(f"cannot connect to {address}: the password function {name} raised {reason}") from None
    if not isinstance(password, str) or not password:
        kind = "an empty string" if password == "" else type(password).__name__
        raise StoreError(f"cannot connect to {address}: the password function {name} returned {kind}, not a password")
    return replace(address, password=password)


async def async_current(address: Address, timeout: float) -> Address:
    """The function may block, so it gets a daemon thread, which waits for no pool and delays no exit."""
    if not address.password_function:
        return address
    import asyncio
    from concurrent.futures import Future

    result: Future[Address] = Future()
    result.set_running_or_notify_cancel()

    def call() -> None:
        try:
            result.set_result(current(address))
        except StoreError as error:
            result.set_exception(error)

    try:
        threading.Thread(target=call, name="towline-password", daemon=True).start()
    except RuntimeError:  # The interpreter is exiting, which is when a script's last wake-up is sent.
        call()
    try:
        return await asyncio.wait_for(asyncio.wrap_future(result), timeout)
    except TimeoutError:
        raise Unavailable(
            f"cannot connect to {address}: the password function {address.password_function} "
            f"did not return within {timeout:g} s"
        ) from None


def _find(name: str) -> PasswordFunction:
    module, path = name.split(":")
    # Importing would wait for a module that is still loading, and that may itself be waiting for this connection.
    found: object = sys.modules.get(module) or import_module(module)
    return reduce(getattr, path.split("."), found)  # type: ignore[return-value]


def _check_plain(function: object, name: str) -> None:
    if inspect.iscoroutinefunction(function):
        raise ConfigError(f"the password function {name} must be a plain `def`; async code calls it in a thread")
