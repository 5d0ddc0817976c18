"""Turning a driver's errors into ours, without passwords."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import TypeAlias

from towline._common.errors import Contended, SchemaError, StoreError
from towline._db.address import Address
from towline._db.contract import DiskFull, Unavailable

#: Says what a driver's error means; None if the connection is no more use after it.
Classify: TypeAlias = Callable[[Exception], type[StoreError] | None]

# Why connecting may fail for a while: the server is starting, stopping, full or out of reach.
_OUTAGE_CODES = {"08003", "08006", "53300", "57P01", "57P02", "57P03", 1040, 1047, 1053, 1203, 2002, 2003, 2006, 2013}
_OUTAGE_CLASSES = re.compile(r"(Connection|Timeout|BusyLoading|\w+Down)Error|ConnectionTimeout|TargetServerAttr\w+")
# libpq gives no code until it has connected.
_OUTAGE_TEXT = re.compile(
    "Connection refused|No such file|No route|unreachable|resolve host|closed the connection|database system is"
    "|too many c|connection slots|is read-only|hot standby|database is locked"
)
# Drivers report these as failures of the network.
_TLS_MISTAKE = re.compile("certificate|SSL (is|was) required|rejected SSL|wrong version number", re.I)


def describe(address: Address, error: BaseException) -> str:
    """A driver's error on one line. Only the first: the rest quotes statements and rows."""
    text = str(error).strip().partition("\n")[0] or type(error).__name__
    secrets = [address.password, *(value for name, value in address.options if "password" in name)]
    for secret in secrets:
        # Masking a password that is also the user's or the database's name would give it away.
        if secret and secret not in str(address):
            text = text.replace(secret, "***")
    return text


def unreachable(address: Address, error: BaseException, hint: str = "") -> StoreError:
    """`Unavailable` for an outage. A mistake, such as a wrong password, is a plain `StoreError`."""
    reason = "no answer in time" if isinstance(error, TimeoutError) else describe(address, error)
    code = getattr(error, "sqlstate", None), *(each for each in error.args[:1] if isinstance(each, int))
    outage = not _TLS_MISTAKE.search(str(error)) and (
        isinstance(error, OSError | EOFError)
        or not _OUTAGE_CODES.isdisjoint(code)
        or _OUTAGE_CLASSES.fullmatch(type(error).__name__)
        or _OUTAGE_TEXT.search(str(error))
    )
    return (Unavailable if outage else StoreError)(f"cannot connect to {address}: {reason}{hint}")


def disk_full(address: Address, reason: str) -> DiskFull:
    return DiskFull(
        f"the disk is full at {address} ({reason}); free some space there or enlarge it, and work resumes by itself"
    )


def translate(address: Address, error: BaseException, meaning: type[StoreError]) -> StoreError:
    """A statement's error, as the class that its database's `classify` chose."""
    reason = describe(address, error)
    if meaning is Unavailable:
        return Unavailable(f"lost the connection to {address}: {reason}")
    if issubclass(meaning, Contended):
        return meaning(f"another transaction was in the way at {address}: {reason}")
    if meaning is DiskFull:
        return disk_full(address, reason)
    if meaning is SchemaError:
        return SchemaError(f"{address} lacks Towline's schema ({reason})", "run `towline migrate`")
    return StoreError(f"{address} refused a statement: {reason}")
