"""Parts, their genealogy, and the table that United Manufacturing Hub clients ask for."""

from datetime import datetime
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from millpond.core.tables.arrays import to_numpy
from millpond.pipelines.reader import literal
from millpond.pipelines.tables.parts import PART_LINKS, PART_TAGS, PARTS
from millpond.serving import wide
from millpond.serving.parameters import Span
from millpond.serving.view import TooLargeError, View, under

MAX_PARTS = 500_000  # In one answer, which then is about 100 MB of JSON.
MAX_CELLS = 20_000_000
_UID_LENGTH = 32
_FIXED = ("UID", "AID", "TimestampBegin", "TimestampEnd", "ProductID", "IsScrap")


def search(view: View, words: str, asset: str, span: Span, count: int) -> str:
    """Return SQL for the parts whose label holds these words: exact matches, then the newest.

    It holds for `count` rows.
    """
    chosen = under([asset]) if asset else "true"
    columns = "uid, aid, asset, product, begin_time, end_time, is_scrap"
    if not words.strip():
        rows = view.newest(PARTS, chosen, span.start, span.end, count)
        return f"SELECT {columns} FROM {rows} ORDER BY begin_time DESC, uid"
    wanted = literal(words.strip())
    matches = f"contains(lower(aid), lower({wanted}))"
    if len(words.strip()) == _UID_LENGTH:
        matches = f"({matches} OR uid = {wanted})"
    return f"""
        SELECT {columns} FROM {view.table(PARTS, span.start, span.end)}
        WHERE {matches} AND {chosen} ORDER BY aid = {wanted} DESC, begin_time DESC, uid"""


def with_tags(view: View, asset: str, start: datetime, end: datetime) -> dict[str, Any]:
    """Return `columnNames` and `datapoints` for an asset's parts in a span, all or none."""
    found = view.query(f"""
        SELECT uid, aid, epoch_ms(begin_time) AS t0, epoch_ms(end_time) AS t1, product, is_scrap
        FROM {wide.parts_between(view, start, end)} WHERE asset = {literal(asset)}
        ORDER BY begin_time, uid LIMIT {MAX_PARTS + 1}""")
    _refuse_past(len(found), MAX_PARTS, "parts")
    parts = view.hold("found", _numbered(found.select(["uid"]), "place_of_part"))
    near = view.around(PART_TAGS, "uid", found["uid"])
    tags = view.query(f"""
        SELECT DISTINCT name FROM {near} WHERE uid IN (SELECT uid FROM {parts}) ORDER BY name""")
    _refuse_past(len(found) * (found.num_columns + len(tags)), MAX_CELLS, "cells")
    links = view.query(f"""
        SELECT child_uid, parent_uid FROM {view.around(PART_LINKS, "child_uid", found["uid"])}
        WHERE child_uid IN (SELECT uid FROM {parts}) LIMIT {MAX_CELLS + 1}""")
    _refuse_past(len(links), MAX_CELLS, "cells")
    # A lot may be years older than its children. The files between the two are not opened.
    older = view.around(PARTS, "uid", links["parent_uid"])
    parents = view.rows(f"""
        SELECT product, place, list(place_of_part) AS parts, list(aid) AS aids
        FROM {wide.parents_of(parts, view.hold("links", links), older)} JOIN {parts} USING (uid)
        GROUP BY ALL ORDER BY product, place""")
    _refuse_past(len(found) * (found.num_columns + len(tags) + len(parents)), MAX_CELLS, "cells")

    names = wide.Names(_FIXED)
    columns = [*_FIXED, *(names.take(name, "tag") for name in tags["name"].to_pylist())]
    cells = np.full((len(found), len(columns) + len(parents)), None, object)
    for place, column in enumerate(found.columns):
        cells[:, place] = column.to_pylist()
    for parent in parents:
        cells[parent["parts"], len(columns)] = parent["aids"]
        columns.append(names.parent(parent["product"], parent["place"]))
    for batch in view.stream(f"""
        SELECT place_of_part, place_of_tag + {len(_FIXED)}, number, text
        FROM {wide.tags_of(parts, near)} JOIN {parts} USING (uid)
        JOIN {view.hold("tag_names", _numbered(tags, "place_of_tag"))} USING (name)"""):
        cells[batch[0].to_numpy(), batch[1].to_numpy()] = _values(batch["number"], batch["text"])
    return {"columnNames": columns, "datapoints": cells.tolist()}


def _numbered(rows: pa.Table, column: str) -> pa.Table:
    return rows.append_column(column, pa.array(np.arange(len(rows))))


def _values(numbers: pa.Array, texts: pa.Array) -> NDArray[np.object_]:
    """Return each tag's text, else its number. A long integer has both, and its text is exact."""
    values = np.full(len(numbers), None, object)
    values[to_numpy(numbers.is_valid())] = numbers.drop_null().to_numpy()
    worded = to_numpy(texts.is_valid())
    values[worded] = [
        int(words) if number is not None and words.removeprefix("-").isdecimal() else words
        for number, words in zip(values[worded], texts.drop_null().to_pylist(), strict=True)
    ]
    return values


def _refuse_past(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise TooLargeError(
            f"This range has more than {limit:,} {what}, and an answer is never cut short. "
            "Ask for a shorter range, or use `millpond export`."
        )
