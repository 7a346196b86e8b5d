"""Parts, their genealogy, and the table that United Manufacturing Hub clients ask for."""

from datetime import datetime
from typing import Any

from millpond.pipelines.reader import literal
from millpond.pipelines.tables.parts import PART_LINKS, PART_TAGS, PARTS
from millpond.serving import wide
from millpond.serving.view import TooLargeError, View, under

MAX_PARTS = 500_000  # In one answer, which then is about 100 MB of JSON.
MAX_CELLS = 20_000_000
_UID_LENGTH = 32


def search(view: View, words: str, asset: str, start: datetime | None, end: datetime | None) -> str:
    """Return SQL for the parts whose label holds these words: exact matches, then the newest."""
    wanted = literal(words.strip())
    matches = f"contains(lower(aid), lower({wanted}))" if words else "true"
    if len(words.strip()) == _UID_LENGTH:
        matches = f"({matches} OR uid = {wanted})"
    return f"""
        SELECT uid, aid, asset, product, begin_time, end_time, is_scrap
        FROM {view.table(PARTS, start, end)}
        WHERE {matches} AND {under([asset]) if asset else "true"}
        ORDER BY {f"aid = {wanted} DESC," if words else ""} begin_time DESC, uid"""


def with_tags(view: View, asset: str, start: datetime, end: datetime) -> dict[str, Any]:
    """Return `columnNames` and `datapoints` for an asset's parts in a span, all or none."""
    found = view.query(f"""
        SELECT uid, aid, epoch_ms(begin_time) AS t0, epoch_ms(end_time) AS t1, product, is_scrap
        FROM {wide.parts_between(view, start, end)} WHERE asset = {literal(asset)}
        ORDER BY begin_time, uid LIMIT {MAX_PARTS + 1}""")
    _refuse_past(len(found), MAX_PARTS, "parts")
    parts = view.hold("found", found)
    tags = view.query(f"""
        SELECT name, list(uid) AS uids, list(number) AS numbers, list(text) AS texts
        FROM {wide.tags_of(view, parts, view.around(PART_TAGS, "uid", found["uid"]))}
        GROUP BY name ORDER BY name""")
    links = view.around(PART_LINKS, "child_uid", found["uid"])
    parents = view.query(f"""
        SELECT product, place, list(uid) AS uids, list(aid) AS aids
        FROM {wide.parents_of(view, parts, links)} GROUP BY ALL ORDER BY product, place""")
    _refuse_past(len(found) * (found.num_columns + len(tags) + len(parents)), MAX_CELLS, "cells")

    fixed = ("UID", "AID", "TimestampBegin", "TimestampEnd", "ProductID", "IsScrap")
    columns = dict(zip(fixed, found.to_pydict().values(), strict=True))
    names = wide.Names(fixed)

    def add(name: str, uids: list[str], values: Any) -> None:
        columns[name] = list(map(dict(zip(uids, values, strict=True)).get, columns["UID"]))

    for tag in tags.to_pylist():
        add(names.take(tag["name"], "tag"), tag["uids"], map(_value, tag["numbers"], tag["texts"]))
    for parent in parents.to_pylist():
        add(names.parent(parent["product"], parent["place"]), parent["uids"], parent["aids"])
    return {"columnNames": list(columns), "datapoints": list(zip(*columns.values(), strict=True))}


def _value(number: float | None, words: str | None) -> float | str | None:
    """A long integer has both, and only its text is exact."""
    if words is None:
        return number
    return int(words) if number is not None and words.lstrip("-").isdecimal() else words


def _refuse_past(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise TooLargeError(
            f"This range has more than {limit:,} {what}, and an answer is never cut short. "
            "Ask for a shorter range, or use `millpond export`."
        )
