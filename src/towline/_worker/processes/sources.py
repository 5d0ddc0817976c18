"""The application's source as a worker found it, so that it and its children import that and not a later deploy's."""

from __future__ import annotations

import os
import pkgutil
import sys
import zlib
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import spec_from_file_location
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any, Final, NamedTuple, TypeAlias

from towline._tasks.registry import Registry

#: Past this many bytes, modules that have not been imported yet are left to be read from the disk.
_MOST_BYTES: Final = 32 * 2**20
_INSTALLED: Final = frozenset({"site-packages", "dist-packages"})
_STANDARD: Final = os.path.dirname(os.path.realpath(os.__file__)) + os.sep


class Source(NamedTuple):
    file: bytes  # with no symlink in its directory, since a deploy may move one
    compressed: bytes


#: By module name.
Sources: TypeAlias = dict[str, Source]

#: What this process imports in place of the files on disk.
served: Final[Sources] = {}


def read(registries: Iterable[Registry]) -> Sources:
    """The application is the packages that define tasks, and whatever else is not an installed library."""
    homes = {task.__module__.partition(".")[0] for registry in registries for task in registry._tasks}
    found: Sources = {}
    size = 0
    for name, file, imported in _modules(homes):
        if size > _MOST_BYTES and not imported:
            break
        with suppress(OSError):
            text = Path(file).read_bytes()
            path = os.path.join(os.path.realpath(os.path.dirname(file)), os.path.basename(file))
            found[name], size = Source(os.fsencode(path), zlib.compress(text, 1)), size + len(text)
    return found


def serve(sources: Sources) -> None:
    """From now on, import these modules from these sources. With none, go back to the disk."""
    served.clear()
    served.update(sources)
    with suppress(ValueError):
        sys.meta_path.remove(_FINDER)
    if sources:  # after any import hooks, so that they still get their turn
        sys.meta_path.insert(sys.meta_path.index(PathFinder) if PathFinder in sys.meta_path else 0, _FINDER)


def has_changed() -> bool:
    """Whether this process has imported a module whose file is no longer as it was."""
    modules = (sys.modules.get(name) for name in served)
    return any(isinstance(_attributes(module).get("__loader__"), _KeptLoader) for module in modules)


def loader(source: Source, name: str) -> SourceFileLoader:
    """Python's own while the file is unchanged, since that one can use cached bytecode."""
    file, text = os.fsdecode(source.file), zlib.decompress(source.compressed)
    with suppress(OSError):
        if Path(file).read_bytes() == text:
            return SourceFileLoader(name, file)
    return _KeptLoader(name, file, text)


class _KeptLoader(SourceFileLoader):
    def __init__(self, name: str, file: str, text: bytes) -> None:
        super().__init__(name, file)
        self._text = text

    def get_code(self, fullname: str) -> CodeType:
        """It writes no bytecode, which would pass for that of the new file."""
        return compile(self._text, self.path, "exec", dont_inherit=True)


class _Finder:
    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name not in served or target:  # a `target` is being reloaded, on purpose
            return None
        found = loader(served[name], name)
        return spec_from_file_location(name, found.path, loader=found)


_FINDER: Final = _Finder()


def _modules(homes: Collection[str]) -> Iterator[tuple[str, str, bool]]:
    """Each one's name and file, and whether it has been imported. Those that have come first."""
    packages: list[tuple[str, list[str]]] = []
    roots: set[str] = set()
    imported = dict(sys.modules)
    for name, module in imported.items():
        top = name.partition(".")[0]
        if top == "towline" or not (values := _attributes(module)):
            continue
        file, directories = _file(values.get("__loader__")), _directories(values.get("__path__"))
        places = [file] if file else directories
        if values.get("__name__") != name or not places or (top not in homes and _is_library(places[0])):
            continue
        if file:
            yield name, file, True
        packages.append((f"{name}.", directories))
        if name in homes and not _is_library(places[0]):
            roots.update(os.path.dirname(each) for each in directories or places)
    # A handler may import any of their neighbours, long after a deploy.
    beside = (each.name for each in pkgutil.iter_modules(sorted(roots)) if each.name != "towline")
    yield from _not_imported(beside, None, imported)
    for prefix, directories in packages:
        yield from _not_imported(_names(directories, prefix), directories, imported)


def _not_imported(
    names: Iterable[str], directories: list[str] | None, imported: Collection[str]
) -> Iterator[tuple[str, str, bool]]:
    for name in names:
        spec = None if name in imported else PathFinder.find_spec(name, directories)
        if spec and (file := _file(spec.loader)):
            yield name, file, False
            inside = _directories(spec.submodule_search_locations)
            yield from _not_imported(_names(inside, f"{name}."), inside, imported)


def _attributes(module: object) -> dict[str, Any]:
    """It leaves a lazy module asleep. `sys.modules` may hold anything, and what is not a module has none."""
    return object.__getattribute__(module, "__dict__") if issubclass(type(module), ModuleType) else {}


def _names(directories: list[str], prefix: str) -> Iterator[str]:
    return (each.name for each in pkgutil.iter_modules(directories, prefix))


def _file(loader: object) -> str | None:
    """None for an extension, and for a module that an import hook has a hand in."""
    return loader.path if type(loader) is SourceFileLoader else None


def _directories(path: Iterable[object] | None) -> list[str]:
    try:
        return [each for each in path or () if isinstance(each, str)]
    except Exception:  # a module's `__path__` can be anything
        return []


def _is_library(path: str) -> bool:
    return not _INSTALLED.isdisjoint(path.split(os.sep)) or os.path.realpath(path).startswith(_STANDARD)
