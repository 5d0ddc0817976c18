"""The metrics of `towline worker`. Each process writes Prometheus's text format, and a manager adds the texts up."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable
from types import SimpleNamespace
from typing import Any

from prometheus_client import CollectorRegistry, Gauge, Metric, generate_latest
from prometheus_client.parser import text_string_to_metric_families

from towline.prometheus import Metrics


class Meter:
    """Counts the events that its `listener` is given."""

    def __init__(self) -> None:
        self._registry = CollectorRegistry()
        self.listener = Metrics(self._registry)

    def gauge(self, name: str, meaning: str, measure: Callable[[], float]) -> None:
        Gauge(name, meaning, registry=self._registry).set_function(measure)

    def read(self) -> str:
        return generate_latest(self._registry).decode()

    @staticmethod
    def add_up(texts: Iterable[str], *, gauges: bool = True) -> str:
        """Without `gauges`, it is what still counts once those processes have gone."""
        families: dict[str, Metric] = {}
        totals: dict[tuple[str, str, tuple[tuple[str, str], ...]], float] = defaultdict(float)
        for family in (family for text in texts for family in text_string_to_metric_families(text)):
            if family.type != "gauge" or (gauges and not family.name.endswith("_created")):  # times cannot be added
                families.setdefault(family.name, Metric(family.name, family.documentation, family.type))
                for sample in family.samples:
                    totals[family.name, sample.name, tuple(sample.labels.items())] += sample.value
        for (family_name, name, labels), value in totals.items():
            families[family_name].add_sample(name, dict(labels), value)
        collector: Any = SimpleNamespace(collect=families.values)
        return generate_latest(collector).decode()
