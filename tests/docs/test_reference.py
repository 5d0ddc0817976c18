"""The reference has every public name, command and flag, and nothing that is gone.

In docs/reference.md a row's first cell names things of the module in the heading above, or else of `towline`. A name
that starts with a dot is a member of the last ones that do not. A default of `...` stands for any.
"""

import dataclasses
import inspect
import pkgutil
import re
from importlib import import_module

import pytest

import towline
from tests.support.processes import ROOT
from towline._cli import config, main

MODULES = [
    "towline",
    *(f"towline.{each.name}" for each in pkgutil.iter_modules(towline.__path__) if each.name[0] != "_"),
]


def read(page):
    return (ROOT / "docs" / page).read_text(encoding="utf-8")


def documented(module):
    """{name or (class, member): its parameters as written, or ""}"""
    found, current, owners = {}, None, []
    for line in read("reference.md").splitlines():
        if line.startswith("## "):
            current = line[3:].strip("`") if "`" in line else "towline"
        elif line.startswith("| `") and current == module:
            names = re.findall(r"`(\.?\w+)(\(.*?\))?`", line.split("|")[1])
            if names[0][0].startswith("."):
                found |= {(owner, name[1:]): written for owner in owners for name, written in names}
            else:
                owners = [name for name, _ in names]
                found |= dict(names)
    return found


def is_private(cls):
    inside = cls.__module__.startswith("towline._") and cls.__name__ not in towline.__all__
    return inside or cls.__name__.startswith("_")


def members(cls):
    """Its own public members: not Python's, nor those of a base that has an entry of its own."""
    own = [cls, *filter(is_private, cls.__mro__[1:])]
    return {name for each in own for name in [*vars(each), *inspect.get_annotations(each)] if name[0] != "_"}


def parameters(function):
    return [each for each in inspect.signature(function).parameters.values() if each.name != "self"]


@pytest.mark.parametrize("name", MODULES)
def test_every_public_name_is_listed(name):
    assert {each for each in documented(name) if isinstance(each, str)} == set(import_module(name).__all__)


# Django's names need a configured project, and their members are Django's or the client's.
@pytest.mark.parametrize("name", [name for name in MODULES if name != "towline.django"])
def test_members_and_signatures_are_right(name):
    module, entries = import_module(name), documented(name)
    for public in module.__all__:
        value = getattr(module, public)
        if inspect.isclass(value):
            listed = {entry[1] for entry in entries if entry[0] == public and isinstance(entry, tuple)}
            if dataclasses.is_dataclass(value) and entries[public]:
                listed |= {each.name for each in parameters(value)}
            instance = vars(value()) if public == "Sandbox" else {}
            assert listed == members(value) | {each for each in instance if each[0] != "_"}, public

    for entry, written in entries.items():
        is_member = isinstance(entry, tuple)
        value = getattr(getattr(module, entry[0]), entry[1], None) if is_member else getattr(module, entry)
        if not written:
            assert not inspect.isfunction(value), f"{entry} lacks its parameters"
            continue
        shown, real = parameters(eval(f"lambda {written[1:-1]}: None")), parameters(value)
        assert [(each.name, each.kind) for each in shown] == [(each.name, each.kind) for each in real], entry
        assert all(one.default in (..., other.default) for one, other in zip(shown, real, strict=True)), entry


def test_every_command_is_listed_with_its_flags():
    page = read("cli.md")
    table, filters = (
        page.partition(f"## {title}\n")[2].partition("\n## ")[0] for title in ("Commands", "Choosing jobs")
    )
    rows = dict(re.findall(r"^\| `(\w+).*\|(.*)\|$", table, re.M))
    assert sorted(rows) == sorted(main.list_commands(None))

    def flags(text):
        return set(re.findall(r"`(--[\w-]+)", text))

    settings = {"--queue", *(f"--{key.replace('_', '-')}" for key in config.SETTINGS)}
    for name, cell in rows.items():
        options = [[*each.opts, *each.secondary_opts] for each in main.get_command(None, name).params]
        options = [each for each in options if each[0].startswith("--") and each[0] not in ("--url", "--config")]
        named = flags(cell) | (flags(filters) if "filters" in cell else set())
        assert named <= {flag for each in options for flag in each}, name
        covered = named | (settings if "configuration.md" in cell else set())
        assert [each for each in options if covered.isdisjoint(each)] == [], name
