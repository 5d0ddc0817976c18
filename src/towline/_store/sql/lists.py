"""Sorted lists, all in the table `items`."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import Final

from towline._db.contract import Op
from towline._jobs.row import NewRow
from towline._store.sql.jobs import ROWS_PER_INSERT, Jobs
from towline._store.values import Item, Span

ITEM_COLUMNS: Final = ("name", "list", "sort_key", "tag", "body", "stamp")


class Lists(Jobs):
    #: Each database has its own.
    insert: Callable[[Sequence[NewRow]], Op[list[int | None]]]

    def items(self, spans: Sequence[Span], tags: Collection[str] | None = None) -> Op[list[list[Item]]]:
        found: list[list[Item]] = [[] for _ in spans]
        tagged = "" if tags is None else "AND (tag = '' OR tag IN :tags)"
        for column, in_list, by_name in (("sort_key", "list = u.list AND", False), ("name", "", True)):
            rows = yield from self.for_each(
                f"""SELECT u.span, {", ".join(ITEM_COLUMNS)} FROM {{items}} {{by_{column}}}
                    WHERE {in_list} {column} >= u.low AND {column} < u.high {tagged} ORDER BY {column} LIMIT u.depth""",
                ("span", "list", "low", "high", "depth"),
                [(index, span.list or "", *span[1:]) for index, span in enumerate(spans) if by_name == (not span.list)],
                tags=tags,
            )
            for index, *item in rows:
                found[index].append(Item(*item))
        return found

    def put_items(self, items: Sequence[Item]) -> Op[None]:
        items = sorted(items)  # so that two transactions cannot deadlock on them
        for start in range(0, len(items), ROWS_PER_INSERT):
            yield from self.insert_rows("items", ITEM_COLUMNS, items[start : start + ROWS_PER_INSERT], ("name",))

    def drop_items(self, items: Sequence[Item]) -> Op[None]:
        if items:
            yield from self.delete_rows("items", ("name", "stamp"), sorted((item.name, item.stamp) for item in items))

    def lock_items(self, span: Span) -> Op[list[Item]]:
        rows = yield from self.write(
            f"""SELECT {", ".join(ITEM_COLUMNS)} FROM {{items}} {{by_sort_key}}
                WHERE list = :list AND sort_key >= :start AND sort_key < :stop
                ORDER BY sort_key LIMIT :limit {{skip}}""",
            **span._asdict(),
        )
        return [Item(*row) for row in rows]

    def lock_item(self, initial: Item) -> Op[Item]:
        [row] = yield from self.write(
            f"""INSERT INTO {{items}} ({", ".join(ITEM_COLUMNS)}) VALUES (:name, :list, :sort_key, :tag, :body, :stamp)
                ON CONFLICT (name) DO UPDATE SET tag = {{prefix}}items.tag RETURNING {", ".join(ITEM_COLUMNS)}""",
            **dict(zip(ITEM_COLUMNS, initial, strict=True)),
        )
        return Item(*row)

    def insert_with_items(self, rows: Sequence[NewRow], items: Sequence[Item]) -> Op[list[int | None]]:
        yield from self.begin()
        ids = yield from self.insert(rows)
        yield from self.put_items(items)
        return ids
