"""Where a child process starts, when a deploy may move a symlink such as `current` to another release."""

from __future__ import annotations

import os
import sys
from contextlib import suppress
from typing import NamedTuple

from towline._worker import process_state


class Location(NamedTuple):
    """An interpreter, its `sys.path` and a working directory."""

    executable: str
    path: list[str]
    directory: str | None

    @classmethod
    def as_named(cls) -> Location:
        """This process's, through the symlink that led to its working directory, so that it follows that link."""
        directory, (target, link) = process_state.current_directory(), _link()

        def named(path: str) -> str:
            inside = link and (path + os.sep).startswith(target + os.sep)
            return link + path.removeprefix(target) if inside else path

        return cls(named(sys.executable), [named(str(each)) for each in sys.path], directory and named(directory))

    @classmethod
    def here(cls) -> Location:
        return cls(sys.executable, list(map(str, sys.path)), process_state.current_directory()).resolved()

    def resolved(self) -> Location:
        """Where its symlinks lead now. The interpreter's own is left, since that one leads out of its environment."""
        folder, name = os.path.split(self.executable)
        executable = os.path.join(_resolve(folder), name)
        return Location(
            executable if os.path.exists(executable) else sys.executable,
            list(map(_resolve, self.path)),
            self.directory and _resolve(self.directory),
        )


def _resolve(path: str) -> str:
    return os.path.realpath(path) if os.path.exists(path) else path  # an import hook's entry need not be a path


def _link() -> tuple[str, str]:
    """The target and the path of the symlink in the working directory's name, or two empty texts.

    The system knows a working directory only by its real path. The name by which it was entered is in $PWD.
    """
    real, named = process_state.current_directory(), os.path.normpath(os.environ.get("PWD", ""))
    with suppress(OSError):
        if real and real != named and os.path.isabs(named) and os.path.samefile(real, named):
            while not os.path.islink(named) and named != os.path.dirname(named):
                named = os.path.dirname(named)
            if os.path.islink(named):
                return os.path.realpath(named), named
    return "", ""
