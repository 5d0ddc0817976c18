"""The examples in README.md and under docs/ run, and their links lead somewhere.

A page tells one runnable story. Its ```python blocks are joined, in order, into one script, which runs in an empty
directory with TOWLINE_URL set to a SQLite file there. Line numbers in a traceback are the page's own. Four forms are
treated differently:

- A block fenced ```python title="name.py" is written to that file before the script starts, and is not part of it.
  A block in another language with a title is written too.
- A block after the line `<!-- fragment -->` is only compiled. It may `await` at the top level.
- A ```sh block after the line `<!-- run -->` is run by `bash -e`, at its place in the story. Other ```sh blocks are not
  run.
- A block after the line `<!-- prints -->` is text that the story must print, with `...` for whatever varies.

The script is an ordinary one: asynchronous code needs `asyncio.run`, and a task with `process=True` belongs in a titled
file, where a child process can import it.
"""

import ast
import re
from dataclasses import dataclass
from urllib.parse import parse_qs, unquote, urlsplit

import httpx
import pytest
from markdown_it import MarkdownIt

import towline
from tests.support import servers
from tests.support.processes import ROOT, Process
from tests.support.stores import connect
from towline.web import create_app

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
TUTORIAL, REDIS = ROOT / "docs/tutorial.md", ROOT / "docs/redis.md"


@dataclass
class Block:
    language: str
    title: str | None
    marker: str | None
    line: int
    code: str


def parse(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text(encoding="utf-8"))


def blocks(page):
    marker = None
    for token in parse(page):
        if token.type == "fence":
            language = token.info.partition(" ")[0]
            title = re.search(r'title="([^"]+)"', token.info)
            yield Block(language, title and title[1], marker, token.map[0] + 1, token.content)
        elif token.type in ("code_block", "html_block") and "```" in token.content:
            pytest.fail(f"{page.name}:{token.map[0] + 1}: this example is indented or inside HTML, so it cannot be run")
        comment = token.type == "html_block" and re.fullmatch(
            r"<!--\s*(fragment|run|prints)\s*-->", token.content.strip()
        )
        marker = comment[1] if comment else None


def run_examples(page, directory, url=None):
    script, expected = "", []
    for block in blocks(page):
        code = ""
        if block.language == "python":
            source = "\n" * block.line + block.code
            compile(source, str(page), "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
        if block.marker == "fragment":
            continue
        if block.title:
            file = directory / block.title
            assert file.resolve().is_relative_to(directory.resolve()), f"{block.title} is not a relative path"
            assert not file.exists(), f"two blocks are titled {block.title}; mark one as a fragment"
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(block.code, encoding="utf-8")
        elif block.marker == "run":
            command = ["bash", "-e", "-c", block.code]
            code = f"if __name__ == '__main__': __import__('subprocess').run({command!r}, check=True)\n"
        elif block.marker == "prints":
            expected += block.code.splitlines()
        elif block.language == "python":
            code = block.code
        if code:
            script += "\n" * (block.line - script.count("\n")) + code
    if script:
        (directory / "_page.py").write_text(script, encoding="utf-8")
        with Process("_page.py", url=url or f"sqlite:///{directory / 'jobs.db'}", cwd=directory) as process:
            assert process.wait(120) == 0, f"the examples in {page.name} failed:\n{process.output}"
            printed = " ".join(process.output.split())
        for line in expected:
            pattern = ".*".join(map(re.escape, " ".join(line.split()).split("...")))
            assert re.search(pattern, printed), f"{page.name} did not print {line!r}"


def broken_links(page):
    inline = [child for token in parse(page) for child in token.children or ()]
    links = [token.attrGet("href") or token.attrGet("src") for token in inline if token.type in ("link_open", "image")]
    return [link for link in links if link and not resolves(link, page)]


def resolves(link, page):
    parts = urlsplit(link)
    if parts.scheme or parts.netloc:
        return True
    target = page.parent / unquote(parts.path) if parts.path else page
    if not (target.is_file() and target.suffix == ".md" and parts.fragment):
        return target.exists()
    tokens = parse(target)
    headings = [tokens[index + 1].content for index, token in enumerate(tokens) if token.type == "heading_open"]
    return letters(unquote(parts.fragment)) in map(letters, headings)


def letters(text):
    """Renderers disagree about punctuation in anchors, so it is left out of the comparison."""
    return re.sub(r"[\W_]", "", text.lower())


def name(page):
    return page.relative_to(ROOT).as_posix()


@pytest.mark.parametrize(
    "page", [page for page in PAGES if page not in (TUTORIAL, REDIS) and "```" in page.read_text("utf-8")], ids=name
)
def test_examples_run(page, tmp_path):
    run_examples(page, tmp_path)


async def test_the_tutorial_runs_and_ends_in_the_dashboard(tmp_path):
    run_examples(TUTORIAL, tmp_path)
    with towline.Client(f"sqlite:///{tmp_path / 'jobs.db'}") as client:
        assert [job.output for job in client.jobs()] == [None, "shipped", "Hello, world!"]
        assert client.get(3).state == "retrying"
        transport = httpx.ASGITransport(create_app(client, unprotected=True))
        async with httpx.AsyncClient(transport=transport) as browser:
            html = (await browser.get("http://127.0.0.1/jobs/3")).text
    assert "it does not fit in the van" in html and "Retry" in html


@pytest.mark.stores("redis")
def test_the_redis_example_runs(store, tmp_path):
    with servers.Redis() as server:  # its own, since the example's keys are in no namespace
        run_examples(REDIS, tmp_path, server.url)


@pytest.mark.stores("postgres")
def test_the_sql_example_runs(client, url):
    (sql,) = (block.code for block in blocks(ROOT / "docs/stores.md") if block.language == "sql")
    (namespace,) = parse_qs(urlsplit(url).query)["namespace"]
    sql = sql.replace("towline_", f"{namespace}_").replace("welcome_new_user", "pg_temp.welcome_new_user")
    with connect(url) as db:
        db.execute(f"CREATE TEMPORARY TABLE users (id integer); {sql} INSERT INTO users VALUES (3)")
    assert [(job.task, job.args) for job in client.jobs()] == [
        ("welcome", {"user_id": 3}),
        ("send_invoice", {"order_id": 7}),
    ]


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_links_resolve(page):
    assert broken_links(page) == []


STORY = """\
```python title="shop/prices.py"
TEA = 3
```
<!-- fragment -->
```python
await never_defined()
```
```python
from shop.prices import TEA
open("order", "w").write(str(TEA))
```
<!-- run -->
```sh
cp order receipt
```
```sh
exit 1
```
```python
raise SystemExit("paid " + open("receipt").read())
```
"""


@pytest.mark.parametrize(
    ("text", "error", "message"),
    [
        (STORY, AssertionError, "paid 3"),
        ("Prose.\n\n```python\n1 / 0\n```\n", AssertionError, r'_page\.py", line 4'),
        ("<!-- run -->\n```sh\nfalse\ntrue\n```\n", AssertionError, "exit status 1"),
        ("<!-- fragment -->\n```python\ndef\n```\n", SyntaxError, "line 3"),
        ("```python\nprint(1, 2)\n```\n<!-- prints -->\n```\n1 ... 3\n```\n", AssertionError, "did not print"),
    ],
    ids=["story", "python", "shell", "fragment", "prints"],
)
def test_a_failing_example_is_caught(tmp_path, text, error, message):
    page = tmp_path / "page.md"
    page.write_text(text)
    with pytest.raises(error, match=message):
        run_examples(page, tmp_path)


def test_a_broken_link_is_caught(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("# The `tx` option\n[a](page.md#the-tx-option) [b](#gone) ![c](gone.png) [d](https://example.com)")
    assert broken_links(page) == ["#gone", "gone.png"]
