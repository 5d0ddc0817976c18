"""How much of everything a run did, so that a rule which had nothing to judge shows."""

from collections import Counter

from tests.chaos import invariants, journal
from tests.chaos.records import TICK, order_of


def counts(found, directory):
    orders, writers = found.committed, {*found.written}
    peaks, windows = invariants.peaks(found.spans), invariants.busiest_windows(found.spends)
    kinds = Counter(order.kind for order in orders)
    return {
        "jobs": len(found.jobs),
        "jobs that wrote": sum(job.name in writers or order_of(job.name) == TICK for job in found.jobs),
        "batch members": len(found.batch_outputs),
        "attempts": len(found.starts),
        "effects": len(found.effects),
        "ticks": sum(order_of(job.name) == TICK for job in found.jobs),
        "full limits": sum(peak == limit for (_, limit), peak in peaks.items()),
        "full rates": sum(spent == count for (_, count), spent in windows.items()),
        "rated starts": len(found.spends),
        "overrides": kinds["overrides"],
        "ordered steps": sum(order.jobs for order in orders if order.line),
        "cancelled": sum(job.state == "cancelled" for job in found.jobs),
        "at most once": sum(len(order.at_most_once) for order in orders),
        "functions": kinds["functions"] + kinds["messages"] + kinds["streams"],
        "checkpoints passed": len(found.replays),
        "messages": sum(len(text.split(",")) for order in orders for text in order.messages.values()),
        "streams": kinds["streams"],
        "live readers": sum(reading.live for reading in found.readings),
        "rewinds": sum(chunk[2] is not None for reading in found.readings for chunk in reading.chunks),
        "canvases": kinds["canvas"],
        "prefetched": sum(each["count"] for each in journal.read(directory / "prefetched")),
        **Counter(f"enqueues {order.outcome}" for order in found.orders),
    }
