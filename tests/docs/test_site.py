"""The manual builds as a site that stands alone."""

import re
from urllib.parse import unquote, urlsplit

import pytest

from tests.support.processes import ROOT, Process


def test_the_site_builds_and_needs_nothing_outside_itself(tmp_path):
    with Process("-m", "mkdocs", "build", "--strict", "--site-dir", tmp_path) as build:
        assert build.wait(150) == 0, build.output

    for source in ROOT.glob("docs/*.md"):
        html = (tmp_path / f"{source.stem}.html").read_text(encoding="utf-8")
        assert "```" not in html, f"{source.name} has a block that was not rendered"
        for tag, address in re.findall(r'<(\w+) (?:[^>]* )?(?:href|src)="([^"]*)"', html):
            parts = urlsplit(address)
            if parts.netloc:
                assert tag == "a", f"{source.name} loads {address}"
            else:
                target = (tmp_path / unquote(parts.path)).resolve()
                assert target.is_relative_to(tmp_path.resolve()) and target.exists(), f"{source.name}: {address}"

    assert "<code>examples/shop/README.md</code>" in (tmp_path / "tutorial.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("page", sorted(page.name for page in ROOT.glob("docs/*.md")))
def test_the_readme_leads_to_every_page(page):
    assert f"(docs/{page})" in (ROOT / "README.md").read_text(encoding="utf-8")
