"""The first three stages by themselves, for users' own code and models.

Each takes visits or measurements. A Spark DataFrame gives one back, and anything else gives Arrow.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from millpond.core.errors import InputError
from millpond.core.tables import arrays
from millpond.rca.columns import Ints, Tolerances
from millpond.rca.data import maps, values
from millpond.rca.data.shapes import open_visits
from millpond.rca.data.source import NEVER, Cohort, Group, Reading, View
from millpond.rca.data.visits import Visits, graphs_of
from millpond.rca.extractors import Extractor, extractor


def part_graphs(table: Any, part_ids: Iterable[str] | None = None, **options: Any) -> Iterator[Any]:
    """Yield a networkx DAG for each of these parts, or else for each that went into no other.

    A node is `(part_id, station, attempt)`. It holds those three and `time`, `end_time`, `machine`,
    `tool`, `product`, `numbers` and `labels`. An edge leads to the part's next visit, or from a
    sub-assembly or lot to the visit where it went in. A lot with no visits has the station "".
    The options are `part_id`, `time` and `timezone`.
    """
    source = open_visits(table, Reading(**options))
    named = None if part_ids is None else arrays.strings(list(dict.fromkeys(map(str, part_ids))))
    cohort = _whole_lives(source.finished_parts() if named is None else named)
    for batch, parts in source.local_batches(cohort):
        yield from graphs_of(batch, parts.keys, parts.views[0])


def extract_features(
    table: Any,
    extractors: Sequence[Extractor] = (),
    *,
    built_in: bool = True,
    tolerances: Tolerances | None = None,
    **options: Any,
) -> Any:
    """Return `part_id`, and features in the maps `numbers` and `labels`, for each finished part.

    The features cover a part's whole life. `errors` maps an extractor that raised on the part to
    what it said. With `built_in=False`, only the extractors run.
    """
    source = _source(table, extractors, tolerances, options)
    cohort = _whole_lives(source.finished_parts())
    source = source if built_in else source.for_extractors()
    return source.map_parts(cohort, partial(_features, built_in), _FEATURES)


def feature_matrix(
    table: Any,
    *targets: str,
    extractors: Sequence[Extractor] = (),
    tolerances: Tolerances | None = None,
    wide: bool = True,
    **options: Any,
) -> Any:
    """Return a row for each part and target, with what was recorded up to its first attempt.

    The columns are `part_id`, `time`, `target`, and then one for each feature, the targets among
    them. With `wide=False` the features are in the maps `numbers` and `labels`, which suits
    thousands of them, and on Spark saves the pass that learns their names.
    """
    if not targets:
        raise InputError("Name at least one target, such as 'eol.result'.")
    source = _source(table, extractors, tolerances, options)
    tests = source.attempts(targets)
    tested = [np.flatnonzero(arrays.to_numpy(each.result.is_valid())) for each in tests]
    cohort = Cohort.of(list(zip(tests, tested, strict=True)))
    matrix = source.map_parts(cohort, partial(_matrix, [each.name for each in tests]), _MATRIX)
    return source.widened(matrix) if wide else matrix


_HELD = [("numbers", maps.NUMBERS), ("labels", maps.LABELS), ("errors", maps.LABELS)]
_FEATURES = pa.schema([("part_id", pa.string()), *_HELD])
_TIME = pa.timestamp("us", "UTC")
_MATRIX = pa.schema([("part_id", pa.string()), ("time", _TIME), ("target", pa.string()), *_HELD])


def _source(
    table: Any, extractors: Sequence[Extractor], tolerances: Tolerances | None, options: Any
) -> Visits:
    marked = [extractor(each) for each in extractors]
    return open_visits(table, Reading(extractors=marked, tolerances=tolerances or {}, **options))


def _whole_lives(keys: pa.Array) -> Cohort:
    return Cohort(keys, [View(np.arange(len(keys)), np.full(len(keys), NEVER))])


def _features(built_in: bool, source: Visits, cohort: Cohort, _: list[Ints]) -> pa.Table:
    if built_in:
        groups = [group for _, group in source.visit(cohort, _as_is)]
    else:
        groups = [source.extracted(cohort)]
    return pa.table([cohort.keys, *_as_maps(groups, len(cohort.keys))], schema=_FEATURES)


def _matrix(targets: list[str], source: Visits, cohort: Cohort, _: list[Ints]) -> pa.Table:
    found, tables = source.visit(cohort, _as_is), []
    for number, (target, view) in enumerate(zip(targets, cohort.views, strict=True)):
        parts = len(view.rows)
        columns = [
            values.take(cohort.keys, view.rows),
            arrays.from_numpy(view.cutoff, kind=_TIME),
            pa.repeat(arrays.strings([target])[0], parts),
            *_as_maps([group for at, group in found if at == number], parts),
        ]
        tables.append(pa.table(columns, schema=_MATRIX))
    return pa.concat_tables(tables)


def _as_is(_: int, group: Group) -> Group:
    return group


def _as_maps(groups: list[Group], parts: int) -> list[pa.Array]:
    """Return the numbers, the labels and the extractors' errors."""
    groups = sorted(groups, key=lambda group: -(group.lead_time or 0))
    columns = [column for group in groups for column in group.columns]
    kinds = (
        ({c.name: values.as_array(c) for c in columns if c.levels is None}, pa.float64()),
        ({c.name: values.as_array(c) for c in columns if c.levels is not None}, pa.string()),
        ({name: said for group in groups for name, said in group.errors.items()}, pa.string()),
    )
    return [maps.from_columns(named, parts, kind) for named, kind in kinds]
