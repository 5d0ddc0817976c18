"""Stand-ins for a payment gateway and a carrier. Like the real ones, they act once for each idempotency key."""


class Declined(Exception):
    pass


class CarrierDown(Exception):
    pass


class Gateway:
    def __init__(self) -> None:
        self.charges: dict[str, int] = {}
        self.refunds: set[str] = set()

    async def charge(self, card: str, cents: int, idempotency_key: str) -> str:
        if card == "declined":
            raise Declined("the card was declined")
        self.charges.setdefault(idempotency_key, cents)
        return idempotency_key

    async def refund(self, reference: str) -> None:
        self.refunds.add(reference)


class Carrier:
    async def book(self, item: str, idempotency_key: str) -> str:
        if item == "piano":
            raise CarrierDown("no van is free")
        return f"TRACK-{idempotency_key[:8].upper()}"


gateway, carrier = Gateway(), Carrier()
