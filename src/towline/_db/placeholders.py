"""Our statements have `?` for each parameter. Most libraries want something else."""

import itertools
import re
from functools import lru_cache

_QUOTED_OR_PLACEHOLDER = re.compile(r"""'[^']*'|"[^"]*"|`[^`]*`|--[^\n]*|\?""")


@lru_cache(maxsize=512)
def numbered(sql: str) -> str:
    """With `$1`, `$2` and so on."""
    numbers = itertools.count(1)
    return _QUOTED_OR_PLACEHOLDER.sub(lambda found: f"${next(numbers)}" if found[0] == "?" else found[0], sql)


@lru_cache(maxsize=512)
def formatted(sql: str) -> str:
    """With `%s`. Only for a statement that has parameters: without any, libraries leave `%%` as it is."""
    return _QUOTED_OR_PLACEHOLDER.sub(lambda found: "%s" if found[0] == "?" else found[0], sql.replace("%", "%%"))
