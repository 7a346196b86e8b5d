"""Parts as one wide table: a row a part, a column for each tag and each parent's product."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from millpond.pipelines.reader import literal
from millpond.pipelines.tables.parts import PART_LINKS, PART_TAGS, PARTS
from millpond.serving.view import TooLargeError, View, instant, quoted

MAX_COLUMNS = 1500  # PostgreSQL allows 1,600.
NAME_BYTES = 63  # PostgreSQL cuts a longer name short.
FIXED = {
    "UID": "uid",
    "AID": "aid",
    "Asset": "asset",
    "TimestampBegin": "begin_time",
    "TimestampEnd": "end_time",
    "ProductID": "product",
    "IsScrap": "is_scrap",
}


@dataclass(frozen=True)
class Column:
    """A tag's numbers, a tag's texts, or the label of the `place`-th parent of a product."""

    name: str
    kind: Literal["number", "text", "parent"]
    of: str
    place: int = 1

    @property
    def meaning(self) -> str:
        return f"{self.kind} {self.place} {self.of}"


def parts_between(view: View, start: datetime | None, end: datetime | None) -> str:
    """Return SQL for the parts whose span meets this one. With no end, a part is an instant."""
    late_enough = f"greatest(begin_time, end_time) >= {instant(start)}" if start else "true"
    return f"(FROM {view.table(PARTS, end=end)} WHERE {late_enough})"


def tags_of(view: View, parts: str) -> str:
    """Return SQL for the last value of each tag on each of these parts."""
    return f"""(
        SELECT uid, name, arg_max_null(number, (time, number, text)) AS number,
            arg_max_null(text, (time, number, text)) AS text
        FROM {view.table(PART_TAGS)} WHERE uid IN (SELECT uid FROM {parts}) GROUP BY ALL)"""


def parents_of(view: View, parts: str) -> str:
    """Return SQL for these parts' parents, numbered by label within each product."""
    return f"""(
        SELECT child_uid AS uid, coalesce(product, '') AS product, aid,
            row_number() OVER (
                PARTITION BY child_uid, coalesce(product, '') ORDER BY aid, parent_uid) AS place
        FROM {view.table(PART_LINKS)} JOIN {view.table(PARTS)} ON parent_uid = uid
        WHERE child_uid IN (SELECT uid FROM {parts}))"""


def columns_of(view: View, parts: str) -> tuple[Column, ...]:
    """Return the columns that these parts need, under names that any SQL database can hold."""
    tags = view.rows(f"""
        SELECT name, count(number) > 0 OR count(text) = 0 AS number, count(text) > 0 AS text
        FROM {view.table(PART_TAGS)} WHERE uid IN (SELECT uid FROM {parts})
        GROUP BY ALL ORDER BY name LIMIT {MAX_COLUMNS + 1}""")
    products = view.rows(f"""
        SELECT DISTINCT product, place FROM {parents_of(view, parts)}
        ORDER BY ALL LIMIT {MAX_COLUMNS + 1}""")
    names = Names(FIXED, NAME_BYTES)
    columns = [
        Column(names.take(tag["name"], kind), kind, tag["name"])
        for tag in tags
        for kind in ("number", "text")
        if tag[kind]
    ]
    columns += [Column(names.parent(**row), "parent", *row.values()) for row in products]
    if len(columns) > MAX_COLUMNS:
        raise TooLargeError(
            f"These parts have more than {MAX_COLUMNS:,} tags and parents' products. "
            "Choose fewer assets, or take silver.part_tags, which has a row a tag."
        )
    return tuple(columns)


def select(view: View, parts: str, columns: tuple[Column, ...]) -> str:
    """Return SQL for the wide table of these parts."""
    cells = [f"{source} AS {quoted(name)}" for name, source in FIXED.items()]
    for column in columns:
        key = literal(f"{column.place} {column.of}" if column.kind == "parent" else column.of)
        cells.append(f"{column.kind}s[{key}] AS {quoted(column.name)}")
    return f"""
        SELECT {", ".join(cells)} FROM {parts}
        LEFT JOIN (
            SELECT uid, map(list(name), list(number)) AS numbers,
                map(list(name), list(text)) AS texts
            FROM {tags_of(view, parts)} GROUP BY uid) USING (uid)
        LEFT JOIN (
            SELECT uid, map(list(place || ' ' || product), list(aid)) AS parents
            FROM {parents_of(view, parts)} GROUP BY uid) USING (uid)"""


class Names:
    """Hands out column names, each once. With a limit of bytes, letter case is no difference."""

    def __init__(self, taken: Iterable[str], max_bytes: int | None = None) -> None:
        self._max_bytes = max_bytes
        self._taken = set(map(self._folded, taken))

    def take(self, wanted: str, kind: str) -> str:
        """Return the name, or where that is taken, the name with what kind of column it is."""
        suffix, attempt = "", 0
        while not (name := self._fitted(wanted, suffix)) or self._folded(name) in self._taken:
            attempt += 1
            suffix = f" ({kind})" if attempt == 1 else f" ({kind} {attempt})"
        self._taken.add(self._folded(name))
        return name

    def parent(self, product: str, place: int) -> str:
        return self.take((product or "parent") + (f"_{place}" if place > 1 else ""), "parent")

    def _fitted(self, name: str, suffix: str) -> str:
        if self._max_bytes is None:
            return name + suffix
        # SQLAlchemy takes `%(name)s` for a parameter even inside a quoted name.
        whole = name.replace("\0", "\ufffd").replace("%(", "% (").encode()
        return (whole[: self._max_bytes - len(suffix)].decode(errors="ignore") + suffix).strip()

    def _folded(self, name: str) -> str:
        return name.casefold() if self._max_bytes else name
