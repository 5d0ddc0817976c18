"""The report that is already in a directory. Its saved runs may be long gone, so it is the only record of them."""

import re


def rows(text):
    """The cells of the Markdown table in `text`, heading first."""
    found = [[cell.strip() for cell in line.split("|")[1:-1]] for line in text.splitlines() if line.startswith("|")]
    return found[:1] + found[2:]


class Published:
    def __init__(self, text=""):
        body, _, footer = text.partition("\n\nMedians, ")
        sections = (section.partition("\n\n") for section in re.split(r"^### ", body, flags=re.MULTILINE)[1:])
        self.tables = {title: table.strip() for title, _, table in sections}
        self.targets = {row[0]: row for row in rows(self.tables.pop("Targets", ""))[1:]}
        setting = re.search(r"brackets\. (.*CPython \S+)\.(?: (.*)\.)?$", footer, flags=re.MULTILINE)
        self.machines = set(setting[1].split("; ")) if setting else set()
        self.versions = set(setting[2].split(", ")) if setting and setting[2] else set()

    def labels(self, title):
        """The cases in that table, whichever way round it is, among its other headings."""
        table = rows(self.tables.get(title, ""))
        return {*table[0], *(row[0] for row in table)} if table else set()
