"""Where the command line finds the application's modules."""

import os
import sys
from contextlib import suppress


def search_working_directory() -> None:
    """As `python -m` does, and an installed script does not."""
    with suppress(FileNotFoundError):  # a deploy has deleted it
        if os.getcwd() not in sys.path:
            sys.path.insert(0, os.getcwd())
