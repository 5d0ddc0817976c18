"""Describes everything that programs and scripts can depend on. `python -m tests.release.surface` saves that.

The description must not change with the version of Python or of a library, so it names nothing of theirs.
"""

import ast
import asyncio
import collections
import dataclasses
import difflib
import enum
import importlib
import inspect
import re
import sys
import textwrap
import tomllib
import typing
from pathlib import Path

import towline

SNAPSHOT = Path(__file__).with_name("surface.txt")
PACKAGE = Path(towline.__file__).parent

#: Special methods that are part of how an object is used.
PROTOCOLS = {"__call__", "__enter__", "__exit__", "__aenter__", "__aexit__", "__getitem__", "__iter__", "__len__"}
#: Django finds these by name. Nobody imports them.
DJANGO_HOOKS = tuple(
    f"towline.django.{name}" for name in ("admin", "apps", "management", "migrations", "models", "urls")
)

WIDENED = "    (the line above still holds, and one below widens it)"


def describe():
    sections = {
        "Python": python(),
        "Keyword options": options(),
        "Command line": commands(),
        "Settings": settings(),
        "HTTP": http(),
        "Events": events(),
        "Metrics and traces": metrics(),
        "Installing": packaging(),
    }
    return "\n".join(f"# {title}\n\n" + "".join(f"{line}\n" for line in lines) for title, lines in sections.items())


def python():
    from towline._worker.signal import AsyncSignal, Signal

    for name in public_modules():
        if name.startswith(DJANGO_HOOKS):
            yield f"module {name} (for Django)"
            continue
        module = importlib.import_module(name)
        yield f"module {name}"
        for each in sorted(module.__all__):
            if (name, each) == ("towline.django", "Backend"):
                yield f"class {name}.{each}, a backend of django.tasks"  # it exists only under Django 6
            else:
                yield from _object(f"{name}.{each}", getattr(module, each))
    yield from _object("(Context.signal)", Signal)
    yield from _object("(AsyncContext.signal)", AsyncSignal)


def public_modules():
    paths = (path.relative_to(PACKAGE.parent).with_suffix("").parts for path in PACKAGE.rglob("*.py"))
    names = (".".join(parts).removesuffix(".__init__") for parts in paths)
    return sorted(name for name in names if "._" not in name)


def _object(name, value):
    if inspect.isfunction(value):
        yield _function(name, value)
    elif not inspect.isclass(value):
        yield f"{name}: {_public_ancestors(type(value))[0].__name__.replace('mappingproxy', 'Mapping')}"
    else:
        bases = ", ".join(each.__name__ for each in _public_ancestors(value) if each is not value)
        frozen = dataclasses.is_dataclass(value) and value.__dataclass_params__.frozen
        yield f"class {name}{f'({bases})' if bases else ''}{', frozen' if frozen else ''}"
        yield from (f"    {line}" for line in _members(value))


def _is_ours(value):
    return getattr(value, "__module__", "").startswith("towline")


def _public_ancestors(cls):
    exported = [getattr(towline, name) for name in towline.__all__]
    builtin = [each for each in cls.__mro__ if each.__module__ == "builtins" and each not in (object, BaseException)]
    return [each for each in cls.__mro__ if each in exported or each in builtin]


def _members(cls):
    if issubclass(cls, enum.Enum):
        yield from (f"{each.name} = {each.value!r}" for each in cls)
        return
    if _is_ours(cls.__init__) and _is_made_by_users(cls):
        yield _function("__init__", cls.__init__)
    members = {}
    for owner in filter(_is_ours, reversed(cls.__mro__)):
        if owner.__name__ == "Brokerless":  # its members are Celery's
            continue
        members |= {name: name for name in _assigned(owner)}
        for name, value in vars(owner).items():
            if inspect.isfunction(value):
                members[name] = _function(name, value)
            else:
                members[name] = _typed(name, value.fget) if isinstance(value, property) else name
        members |= {name: f"{name}: {_type(kind)}" for name, kind in inspect.get_annotations(owner).items()}
    yield from (members[name] for name in sorted(members) if not name.startswith("_") or name in PROTOCOLS)


def _is_made_by_users(cls):
    made_by_us = (towline.Task, towline.Call, towline.Resource, towline.Context, towline.AsyncContext)
    return cls not in made_by_us and not cls.__name__.endswith(("Signal", "BatchContext"))


def _assigned(cls):
    for node in ast.walk(ast.parse(textwrap.dedent(inspect.getsource(cls)))):
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store) and ast.unparse(node.value) == "self":
            yield node.attr


def _typed(name, getter):
    kind = inspect.get_annotations(getter).get("return") if inspect.isfunction(getter) else None
    return f"{name}: {_type(kind)}" if kind else name


def _function(name, function):
    signature = inspect.signature(function)
    parameters = [
        each.replace(
            annotation=each.empty if each.annotation is each.empty else _Text(_type(each.annotation)),
            default=each.empty if each.default is each.empty else _Text(_value(each.default)),
        )
        for each in signature.parameters.values()
        if each.name != "self" and not each.name.startswith("_")
    ]
    silent = name == "__init__" or signature.return_annotation is signature.empty
    result = "" if silent else f" -> {_type(signature.return_annotation)}"
    return f"{'async ' * inspect.iscoroutinefunction(function)}def {name}{inspect.Signature(parameters)}{result}"


class _Text(str):
    __repr__ = str.__str__


def _type(annotation):
    text = getattr(annotation, "__forward_arg__", annotation)
    text = text if isinstance(text, str) else inspect.formatannotation(text)
    return re.sub(r"\b[a-z_.]+\.(?=[A-Z])", "", text)  # where a type is kept is not public


def _value(value):
    if isinstance(value, enum.Enum):
        return repr(value.value)
    if isinstance(value, tuple):
        return repr(tuple(_Text(_value(each)) for each in value))
    return "..." if " at 0x" in (text := repr(value)) else text


def options():
    from towline._tasks.call import CallOptions
    from towline._tasks.decorator import TaskKeywords
    from towline._tasks.settings import RunOptions, Settings, TaskOptions
    from towline.catalog import KINDS

    for keywords in (CallOptions, RunOptions, TaskOptions, TaskKeywords):
        yield "the options of @tasks.task" if keywords is TaskKeywords else keywords.__name__
        yield from (f"    {name}: {_type(kind)}" for name, kind in sorted(keywords.__annotations__.items()))
    yield "a task's defaults"
    defaults = {name: value for name, value in vars(Settings()).items() if name in RunOptions.__annotations__}
    yield from (f"    {name} = {None if value == () else value!r}" for name, value in defaults.items())
    yield f"the catalog's kinds: {' '.join(sorted(KINDS))}"


def commands():
    import click

    from towline._cli import main

    def with_subcommands(name, command):
        yield name, command
        context = click.Context(command)
        for each in sorted(command.list_commands(context)) if isinstance(command, click.Group) else ():
            yield from with_subcommands(f"{name} {each}", command.get_command(context, each))

    for name, command in with_subcommands("towline", main):
        arguments = [each for each in command.params if isinstance(each, click.Argument)]
        yield " ".join([name, *(_argument(each) for each in arguments)])
        yield from sorted(f"    {_option(each)}" for each in command.params if each not in arguments)


def _argument(argument):
    text = argument.name.upper() + ("..." if argument.nargs == -1 else "")
    return text if argument.required else f"[{text}]"


def _option(option):
    words = [*option.opts, *option.secondary_opts]
    if not option.is_flag:
        words.append("|".join(map(str, getattr(option.type, "choices", ["VALUE"]))) + "..." * option.multiple)
        if isinstance(option.default, str | int | float):
            words.append(f"(default {option.default})")
    return " ".join(words + ["(required)"] * option.required)


def settings():
    from towline._cli.config import SETTINGS
    from towline._db.address import _KINDS
    from towline.django._settings import _DEFAULTS

    yield from sorted(f"[{each.section}] {each.key} = {each.default!r}, {each.variable}" for each in SETTINGS.values())
    others = _literals(r"TOWLINE_[A-Z_]*[A-Z]") - {each.variable for each in SETTINGS.values()}
    yield from sorted(others)
    yield from (f"Django's TOWLINE[{key!r}] = {default!r}" for key, default in sorted(_DEFAULTS.items()))
    of_celery = _literals(r'(?<=conf\.get\(")towline_\w+', "celery/*.py")
    yield from (f"Celery's setting {name}" for name in sorted(of_celery))
    yield from (f"Django's permission {name}" for name in sorted(_literals(r"towline\.\w+_jobs", "django/models.py")))
    yield f"URL schemes: {' '.join(sorted(_KINDS))}"


def _literals(pattern, *places):
    """The strings in the source that match, for names that are kept in no table."""
    paths = [path for place in places or ["**/*.py"] for path in PACKAGE.glob(place)]
    return {found for path in paths for found in re.findall(f'"({pattern})"', path.read_text(encoding="utf-8"))}


async def _served(path):
    import httpx

    from towline.web import create_app

    async with towline.AsyncClient("sqlite:///:memory:") as client:
        await client.enqueue(towline.call("one"))
        transport = httpx.ASGITransport(create_app(client, unprotected=True))
        async with httpx.AsyncClient(transport=transport, base_url="http://localhost") as browser:
            return (await browser.get(path)).raise_for_status()


def http():
    from towline.web import _fleet_pages, _pages

    document = asyncio.run(_served("/openapi.json")).json()
    for path, methods in sorted(document["paths"].items()):
        for method, route in sorted(methods.items()):
            yield f"{method.upper()} {path}"
            for each in route.get("parameters", ()):
                yield f"    {each['in']} {_field(each['name'], each['schema'], each['required'])}"
            bodies = {"body": route["requestBody"]} if "requestBody" in route else {}
            for status, body in [*bodies.items(), *sorted(route["responses"].items())]:
                shapes = (
                    _shape(each["schema"]) if each.get("schema") else kind for kind, each in body["content"].items()
                )
                yield f"    {status} {' '.join(shapes)}"
    for name, schema in sorted(document["components"]["schemas"].items()):
        yield f"shape {name}" + ("" if "properties" in schema else f": {_shape(schema)}")
        for field, shape in sorted(schema.get("properties", {}).items()):
            yield f"    {_field(field, shape, field in schema.get('required', ()))}"
    routes = [*_pages.router.routes, *_fleet_pages.router.routes]
    yield from sorted(f"page {route.path}" for route in routes if "static" not in route.path)


def _field(name, schema, required):
    default = schema.get("default")
    return f"{name}{'' if required else '?'}: {_shape(schema)}{f' = {default!r}' if default else ''}"


def _shape(schema):
    if "$ref" in schema:
        return schema["$ref"].rpartition("/")[2]
    if "anyOf" in schema:
        return " | ".join(sorted(map(_shape, schema["anyOf"])))
    if "enum" in schema:
        return " | ".join(sorted(map(repr, schema["enum"])))
    if "items" in schema:
        return f"[{_shape(schema['items'])}]"
    if isinstance(values := schema.get("additionalProperties"), dict):
        return f"{{{_shape(values)}}}"
    return schema.get("type", "any")


def events():
    from towline._jobs.events import EventName
    from towline._jobs.outcome import Reason

    yield from sorted(typing.get_args(EventName))
    yield f"reasons for an abort: {' '.join(sorted(typing.get_args(Reason)))}"


def metrics():
    from prometheus_client import CollectorRegistry, generate_latest

    from towline.prometheus import Metrics

    listener = Metrics(registry := CollectorRegistry())
    for name in ("job.completed", "worker.started"):
        listener(towline.Event(name=name, at=None, task="a", queue="b", waited=1, duration=1))
    yield from _exposed("listener", generate_latest(registry).decode())
    yield from _exposed("GET /metrics", asyncio.run(_served("/metrics")).text)
    yield from (f"health port: {name}" for name in sorted(_literals(r"towline_worker_\w+", "_manager/**/*.py")))
    names = _literals(r"(?:messaging|towline|error)\.[a-z_.]+", "otel.py")
    yield from (f"OpenTelemetry: {name}" for name in sorted(names))
    yield from (f"Sentry's tag {name}" for name in sorted(_literals(r"towline\.\w+", "sentry.py")))


def _exposed(source, text):
    from prometheus_client.parser import text_string_to_metric_families

    for family in sorted(text_string_to_metric_families(text), key=lambda each: each.name):
        if not family.name.endswith("_created"):
            labels = sorted({label for sample in family.samples for label in sample.labels} - {"le"})
            yield f"{source}: {family.type} {family.name}({', '.join(labels)})"


def packaging():
    project = tomllib.loads((SNAPSHOT.parents[2] / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    yield f"programs: {' '.join(project['scripts'])}"
    yield f"extras: {' '.join(sorted(project['optional-dependencies'].keys() - {'dev'}))}"


def in_force(snapshot):
    """The numbers of its lines that describe today's surface."""
    return [n for n, line in enumerate(snapshot) if WIDENED not in (line, *snapshot[n + 1 : n + 2])]


def extended(snapshot, today):
    """A snapshot only gains lines. One that has been replaced stays, and is marked."""
    numbers, added = in_force(snapshot), collections.defaultdict(list)
    matcher = difflib.SequenceMatcher(None, [snapshot[n] for n in numbers], today, autojunk=False)
    for change, start, end, first, last in matcher.get_opcodes():
        if change == "delete":
            sys.exit(f"These have gone, which breaks programs: {[snapshot[n] for n in numbers[start:end]]}")
        if change != "equal":
            for n in numbers[start:end]:
                added[n].append(WIDENED)
            added[numbers[end - 1]] += today[first:last]
    return [each for n, line in enumerate(snapshot) for each in (line, *added[n])]


if __name__ == "__main__":
    import django
    from django.conf import settings as django_settings

    database = {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}
    django_settings.configure(INSTALLED_APPS=["towline.django"], DATABASES={"default": database})
    django.setup()
    if sys.argv[1:]:
        Path(sys.argv[1]).write_text(describe(), encoding="utf-8")
    else:
        lines = extended(SNAPSHOT.read_text(encoding="utf-8").splitlines(), describe().splitlines())
        SNAPSHOT.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
