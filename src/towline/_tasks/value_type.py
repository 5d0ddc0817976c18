"""One annotation, as a way to store values and read them back: a topic's type, or what a function returns."""

from __future__ import annotations

from typing import Any

from towline._common.errors import InvalidJob
from towline._tasks import codec, decoding, hints, round_trip


class ValueType:
    def __init__(self, written: object, scope: hints.Scope) -> None:
        self._written, self._scope = written, scope
        self._resolved: decoding.Decoder | None = None

    def encode(self, value: object, what: str) -> tuple[str, str | None]:
        """The JSON to store, and what would change on its way, if anything. Raises if it would not decode."""
        decoder = self._decoder
        if codec.fits((value,), decoder.shape, 0):
            return codec.encode(value, what), None
        text = codec.encode(value, what)
        try:
            return round_trip.read_back(value, text, decoder, "value")
        except Exception as error:  # users' validators raise what they like
            raise self._does_not_fit(what, error) from error

    def decode(self, text: str, what: str) -> Any:
        try:
            return self._decoder.decode(text)
        except Exception as error:  # users' validators raise what they like
            raise self._does_not_fit(what, error) from error

    def __str__(self) -> str:
        annotation = self._decoder.annotation
        return annotation.__name__ if isinstance(annotation, type) else str(annotation)

    @property
    def _decoder(self) -> decoding.Decoder:
        if self._resolved:
            return self._resolved
        failures = self._scope.failures
        decoder = decoding.Decoders(self._scope).written_as(self._written)
        if failures == self._scope.failures:  # or else a name was missing, and may be defined later
            self._resolved = decoder
        return decoder

    def _does_not_fit(self, what: str, error: Exception) -> InvalidJob:
        return InvalidJob(f"{what} does not fit its type, {self}: {error}")
