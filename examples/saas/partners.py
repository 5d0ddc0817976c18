"""Stand-ins for a language model's vendor and a mail service."""

from dataclasses import dataclass
from datetime import date


@dataclass
class Reply:
    status: int
    summary: str = ""
    tokens: int = 0
    retry_after: int = 0


class Vendor:
    """It answers 429 to the first request for a text that starts with "busy"."""

    def __init__(self) -> None:
        self.requests: list[str] = []

    def summarise(self, text: str, max_tokens: int) -> Reply:
        self.requests.append(text)
        if text.startswith("busy") and self.requests.count(text) == 1:
            return Reply(429, retry_after=30)
        summary = text.partition(".")[0][:max_tokens]
        return Reply(200, summary, tokens=len(text.split()) + len(summary.split()))


class Mailer:
    """Like a real one, it sends once for each idempotency key."""

    def __init__(self) -> None:
        self.sent: dict[str, tuple[int, date, list[str]]] = {}

    def send(self, tenant_id: int, day: date, lines: list[str], idempotency_key: str) -> None:
        self.sent.setdefault(idempotency_key, (tenant_id, day, lines))


vendor, mailer = Vendor(), Mailer()
