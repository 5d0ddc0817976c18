"""The command line's settings: from flags, then TOWLINE_* variables, then towline.toml, then pyproject.toml."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Final, NamedTuple

from towline._cli import files, values
from towline._common import defaults
from towline._common.errors import ConfigError, TowlineError
from towline._common.text import brief, suggest
from towline._db.address import hide_secrets


class Setting(NamedTuple):
    section: str
    key: str  # unique across sections
    read: values.Reader
    default: Any
    metavar: str
    help: str
    secret: bool = False

    @property
    def flag(self) -> str:
        return "--queue" if self.key == "queues" else f"--{self.key.replace('_', '-')}"

    @property
    def variable(self) -> str:
        return "TOWLINE_WORKER_ID" if self.key == "id" else f"TOWLINE_{self.key.upper()}"

    def masked(self, value: object) -> object:
        if not self.secret or not isinstance(value, str):
            return value
        return hide_secrets(value) if self.metavar == "URL" else "***"

    def written(self, value: Any) -> str:
        """The value as a person would type it."""
        if value is None:
            return "-"
        if self.key == "queues":
            return ", ".join(value)
        if isinstance(value, bool):
            return str(value).lower()
        return f"{value:g}s" if self.metavar == "TIME" else str(value)


_PORT: Final = values.whole(0, 65_535)
_LEVEL: Final = values.one_of("debug", "info", "warning", "error")
_SECTIONS: Final = ("store", "worker", "manager", "server")
_store, _worker, _manager, _server = (partial(Setting, section) for section in _SECTIONS)
_TABLE: Final = (
    _store("url", values.url, None, "URL", "The store, such as sqlite:///jobs.db.", secret=True),
    _store("notify", values.notifier, None, "URL", "Where wake-ups go, or false to poll.", secret=True),
    _store("max_payload", values.size(4), defaults.MAX_PAYLOAD, "SIZE", "The largest arguments or output."),
    _worker("concurrency", values.whole(1), defaults.CONCURRENCY, "N", "How many jobs a process runs at once."),
    _worker("prefetch", values.switch, False, "", "Whether to claim short jobs ahead of free slots."),
    _worker("queues", values.queues, None, "NAME", "Serve only these queues."),
    _worker("poll_interval", values.interval, None, "TIME", "How often to look for unannounced jobs."),
    _worker("lease", values.interval, defaults.LEASE, "TIME", "How long a silent worker keeps its jobs."),
    _worker("heartbeat_interval", values.interval, defaults.HEARTBEAT_INTERVAL, "TIME", "How often to renew leases."),
    _worker("reap", values.switch, True, "", "Whether to recover lost workers' jobs."),
    _worker("reap_interval", values.interval, defaults.REAP_INTERVAL, "TIME", "How often to look for lost workers."),
    _worker("shutdown_timeout", values.duration, defaults.SHUTDOWN_TIMEOUT, "TIME", "How long a stop waits for jobs."),
    _worker("id", values.name, None, "NAME", "The worker's name."),
    _worker("log_format", values.one_of("text", "json"), "text", "text|json", "How to write the log."),
    _worker("log_level", _LEVEL, "info", "LEVEL", "debug, info, warning or error."),
    _worker("health_port", _PORT, None, "PORT", "Answer health checks over HTTP on this port."),
    _worker("health_host", values.text, "127.0.0.1", "HOST", "The address of the health port."),
    _manager("processes", values.processes, None, "N|MIN..MAX|auto", "How many worker processes to run."),
    _manager("scale_interval", values.interval, 1.0, "TIME", "How often to reconsider their number."),
    _manager("scale_down_after", values.duration, 10.0, "TIME", "How long to be quiet before shrinking."),
    _manager("max_memory", values.size(2**20), None, "SIZE", "Replace a process that grows past this."),
    _manager("max_jobs", values.whole(1), None, "N", "Replace a process after this many jobs."),
    _server("host", values.text, "127.0.0.1", "HOST", "The address to listen on."),
    _server("port", _PORT, 8000, "PORT", "The port to listen on."),
    _server("token", values.text, None, "TOKEN", "The secret that callers must present.", secret=True),
    _server("read_only", values.switch, False, "", "Whether to refuse every change."),
)
SETTINGS: Final = {each.key: each._replace(default=each.default and each.read(each.default)) for each in _TABLE}


class _Given(NamedTuple):
    setting: Setting
    value: object
    source: str  # a flag, a variable or a file
    label: str  # how an error names it


@dataclass
class Settings:
    """The value of every setting, by key."""

    _given: dict[str, Any]
    sources: dict[str, str]  # where each one that was set came from

    def __getitem__(self, key: str) -> Any:
        return self._given.get(key, SETTINGS[key].default)

    def given(self, section: str) -> dict[str, Any]:
        """Those of a section that were set, without the defaults."""
        return {key: value for key, value in self._given.items() if SETTINGS[key].section == section}


def load(flags: Mapping[str, object] | None = None, path: str | None = None) -> Settings:
    """A flag that is None was not given. `path` takes the place of towline.toml."""
    path = path or os.environ.get("TOWLINE_CONFIG") or ("towline.toml" if os.path.exists("towline.toml") else None)
    layers = [_flags(flags or {}), _variables()]
    if path:
        layers.append(_file(path))
    if os.path.isfile("pyproject.toml"):
        layers.append(_file("pyproject.toml"))
    found: dict[str, Any] = {}
    sources: dict[str, str] = {}
    for layer in layers:
        for given in layer:
            if (key := given.setting.key) not in found:
                found[key], sources[key] = _read(given), given.source
    return Settings(found, sources)


def _read(given: _Given) -> Any:
    try:
        return given.setting.read(given.value)
    except TowlineError as error:
        raise ConfigError(f"{given.label}: {error}") from None
    except ValueError as error:
        quoted = "" if given.setting.secret else f", not {brief(given.value)}"
        raise ConfigError(f"{given.label} {error}{quoted}") from None


def _flags(flags: Mapping[str, object]) -> Iterator[_Given]:
    for key, value in flags.items():
        if value is not None and value != ():
            setting = SETTINGS[key]
            yield _Given(setting, ",".join(value) if isinstance(value, tuple) else value, setting.flag, setting.flag)


def _variables() -> Iterator[_Given]:
    for setting in _TABLE:
        value = os.environ.get(setting.variable, "")
        # Kubernetes sets TOWLINE_PORT=tcp://... by itself wherever a service is named towline.
        if value.strip() and not (setting.read is _PORT and value.startswith("tcp://")):
            yield _Given(setting, value, setting.variable, setting.variable)


def _file(path: str) -> Iterator[_Given]:
    import tomllib

    text = files.read(path)
    shared = os.path.basename(path) == "pyproject.toml"
    if shared and "towline" not in text:
        return
    try:
        document = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        hint = "; it has a no-break space, which looks like an ordinary one" if "\xa0" in text else ""
        raise ConfigError(f"{path} is not valid TOML: {error}{hint}") from None
    prefix = ""
    if shared or (list(document) == ["tool"] and "towline" in _table(document["tool"], path, "tool")):
        prefix = "tool.towline."
        document = _table(_table(document.get("tool", {}), path, "tool").get("towline", {}), path, "tool.towline")
    for section, table in document.items():
        if section not in _SECTIONS:
            hint = _section_hint(section, prefix) or suggest(section.lower(), _SECTIONS)
            sections = f" The sections are {', '.join(_SECTIONS)}."
            raise ConfigError(f"{path}: {prefix}{section} is not a section.{hint or sections}")
        seen = set()
        for written, value in _table(table, path, prefix + section).items():
            label, key = f"{path}: {prefix}{section}.{written}", written.replace("-", "_")
            if key not in SETTINGS or SETTINGS[key].section != section:
                keys = [setting.key for setting in _TABLE if setting.section == section]
                hint = (
                    _section_hint(key, prefix) or suggest(key.lower(), keys) or f" [{section}] has {', '.join(keys)}."
                )
                raise ConfigError(f"{label} is not a setting.{hint}")
            if key in seen:
                raise ConfigError(f"{label} is set twice; remove one")
            seen.add(key)
            yield _Given(SETTINGS[key], value, path, label)


def _table(value: object, path: str, name: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise ConfigError(f"{path}: {name} must be a table, written [{name}]")
    return value


def _section_hint(key: str, prefix: str) -> str:
    return f" Put {key} under [{prefix}{SETTINGS[key].section}]." if key in SETTINGS else ""
