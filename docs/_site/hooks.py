"""MkDocs hooks."""

import re

OUTSIDE = re.compile(r"\[([^\]]+)\]\(\.\./([^)#\s]+)[^)]*\)")


def as_path(link):
    text, path = link.groups()
    return f"`{path}`" if text.strip("`") == path else f"{text} (`{path}`)"


def on_page_markdown(markdown, **context):
    """The site holds only docs/, so a link to another part of the repository becomes that file's path."""
    return OUTSIDE.sub(as_path, markdown)


def on_page_content(html, **context):
    """Mark flags, which a browser would otherwise break at their hyphens."""
    return re.sub(r"<code>(--[\w-]+)</code>", r'<code class="flag">\1</code>', html)
