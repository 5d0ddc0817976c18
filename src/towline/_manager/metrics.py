"""Each process's Prometheus metrics, as numbers that can be sent to a manager and added up."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from importlib.util import find_spec
from typing import NamedTuple, TypeAlias

from towline._worker.worker import Worker


class Sample(NamedTuple):
    family: str
    kind: str
    help: str
    name: str
    labels: tuple[tuple[str, str], ...]


Readings: TypeAlias = list[tuple[Sample, float]]
Reader: TypeAlias = Callable[[], Readings]


def available() -> bool:
    return find_spec("prometheus_client") is not None


def running(worker: Worker) -> int:
    """How many of its slots are busy."""
    engine = worker._engine
    return len(engine.loop.slots.running) if engine else 0


class Meter:
    """Counts what its `listener` hears and, given a worker, that worker's slots."""

    def __init__(self, worker: Worker | None) -> None:
        from prometheus_client import CollectorRegistry, Gauge

        from towline.prometheus import Metrics

        self._registry = registry = CollectorRegistry()
        self.listener = Metrics(registry)
        if worker:
            Gauge("towline_worker_slots", "Jobs that can run at once.", registry=registry).set(
                worker._config.concurrency
            )
            busy = Gauge("towline_worker_busy_slots", "Jobs that are running.", registry=registry)
            busy.set_function(lambda: running(worker))

    def read(self) -> Readings:
        return [
            (Sample(family.name, family.type, family.documentation, each.name, tuple(each.labels.items())), each.value)
            for family in self._registry.collect()
            for each in family.samples
            if not each.name.endswith("_created")
        ]


def add_up(parts: Iterable[Readings]) -> Readings:
    totals: dict[Sample, float] = {}
    for readings in parts:
        for sample, value in readings:
            totals[sample] = totals.get(sample, 0) + value
    return list(totals.items())


def lasting(readings: Readings) -> Readings:
    """What still counts once its process has gone."""
    return [(sample, value) for sample, value in readings if sample.kind != "gauge"]


def exposition(readings: Readings) -> bytes:
    """In Prometheus's text format."""
    from prometheus_client import Metric, generate_latest
    from prometheus_client.registry import Collector

    families: dict[str, Metric] = {}
    for sample, value in readings:
        if sample.family not in families:
            families[sample.family] = Metric(sample.family, sample.help, sample.kind)
        families[sample.family].add_sample(sample.name, dict(sample.labels), value)

    class Collected(Collector):
        def collect(self) -> Iterable[Metric]:
            return families.values()

    return generate_latest(Collected())
