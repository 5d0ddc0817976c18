"""The tour of the source names only files and folders that exist."""

import re

from tests.support.processes import ROOT


def test_every_path_that_it_names_exists():
    page = (ROOT / "docs/architecture.md").read_text(encoding="utf-8")
    paths = set(re.findall(r"(?<![\w/])\w[\w/]*(?:/|\.py)(?![\w/])", page)) - {"src/towline/"}
    assert {"_worker/", "_worker/pacing.py", "otel.py"} <= paths
    assert [path for path in sorted(paths) if not (ROOT / "src/towline" / path).exists()] == []
