"""What one run is to do."""

from dataclasses import dataclass


@dataclass
class Plan:
    """Storms go on until there have been this many `faults`, completed `jobs` and `seconds`."""

    store: str
    seed: int = 1
    faults: int = 0
    jobs: int = 0
    seconds: float = 0
    overlap: tuple[int, ...] = (1, 2, 3, 4, 5, 6)  # the sizes that a storm may have
    backlog: int = 150  # producers pause at this many unfinished jobs
    bulk: int = 200  # the most jobs in one enqueue
    patience: float = 120  # a recovery that gets nowhere for this long is a stall
    upgrade: bool = False  # whether it starts on the released commit
    races: bool = True
    mutation: str | None = None
    # These three narrow a run to what one mutation needs.
    kinds: tuple[str, ...] = ()  # of orders; all by default
    rounds: int = 0  # each producer sends each kind this many times, and there are no storms
    lasting: str | None = None  # a fault that lasts while it does so

    def has(self, kind):
        return kind in self.kinds or not self.kinds
