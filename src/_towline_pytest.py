"""The pytest plugin, with the fixture `towline_sandbox`.

pytest loads it in every project that has Towline installed. So it is outside the package, and imports none of that
until a test asks for the fixture.
"""

from __future__ import annotations

import fnmatch
import inspect
import re
import sys
from collections.abc import Iterator
from types import ModuleType
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from towline import Registry
    from towline.testing import Sandbox


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "towline(*registries, **options): the arguments of towline_sandbox's Sandbox")


def pytest_itemcollected(item: pytest.Item) -> None:
    """pytest-django decides which databases to create from the tests' marks, before any fixture runs."""
    if "towline_sandbox" not in getattr(item, "fixturenames", ()) or not _uses_django(item.config):
        return
    if not item.get_closest_marker("django_db"):
        from towline.django._settings import alias

        item.add_marker(pytest.mark.django_db(transaction=_is_async(item), databases={"default", alias()}))


@pytest.fixture
def towline_sandbox(request: pytest.FixtureRequest) -> Iterator[Sandbox]:
    """A Towline `Sandbox`, at which every client points during the test. `@pytest.mark.towline` gives its arguments."""
    from towline._client.core import Core
    from towline.testing import Sandbox

    registries: tuple[Registry, ...] = ()
    options: dict[str, Any] = {}
    for mark in reversed(list(request.node.iter_markers("towline"))):  # the closest last
        registries, options = mark.args or registries, {**options, **mark.kwargs}
    if _uses_django(request.config) and not options.get("url"):
        box = _on_djangos_connection(request, registries, options)
    else:
        box = Sandbox(*(registries or _imported_registries(request)), **options)
    with box, pytest.MonkeyPatch.context() as patch:
        patch.setattr(Core, "redirect_all", box._backend)
        yield box


def _uses_django(config: pytest.Config) -> bool:
    plugin, apps = sys.modules.get("pytest_django.plugin"), getattr(sys.modules.get("django.apps"), "apps", None)
    active = plugin and config.pluginmanager.is_registered(plugin)
    return bool(active and apps and apps.ready and apps.is_installed("towline.django"))


def _is_async(item: pytest.Item) -> bool:
    return inspect.iscoroutinefunction(getattr(item, "function", None))


def _on_djangos_connection(
    request: pytest.FixtureRequest, registries: tuple[Registry, ...], options: dict[str, Any]
) -> Sandbox:
    from towline import ConfigError
    from towline.django import _discovery
    from towline.django._connections import open_transaction
    from towline.django._sandbox import DjangoSandbox

    request.getfixturevalue("db")
    if _is_async(request.node) and open_transaction():
        raise ConfigError(
            "an async test reaches the ORM from another thread, which cannot see into the test's transaction: "
            "mark it django_db(transaction=True)"
        )
    if _is_async(request.node):
        request.addfinalizer(_close_async_connections)
    return DjangoSandbox(*(registries or _discovery.registries()), **options)


def _close_async_connections() -> None:
    """Those of the thread that serves the async ORM, which would keep the test database from being dropped."""
    import asyncio

    from asgiref.sync import sync_to_async
    from django.db import connections

    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:  # it leaves the tests' own loop in place
        runner.run(sync_to_async(connections.close_all)())


def _imported_registries(request: pytest.FixtureRequest) -> list[Registry]:
    """Those of other test modules are left out, since their tasks may well have the same names."""
    from towline._manager.modules import registries_in

    is_test = re.compile("|".join(map(fnmatch.translate, request.config.getini("python_files")))).match
    found = (
        registry
        for name, module in list(sys.modules.items())
        if type(module) is ModuleType and not name.startswith("towline.")  # looking into a lazy module would load it
        if module is request.module or not is_test(f"{name.rpartition('.')[2]}.py")
        for registry in registries_in(module)
    )
    return list(dict.fromkeys(found))
