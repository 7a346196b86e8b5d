"""Any other table: `long` has a row a reading, and `wide` has a column a tag."""

import re
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from millpond.core.errors import InputError
from millpond.core.tables import arrays, find_column, numbers
from millpond.core.tables.cells import Parsed
from millpond.pipelines.files.extracts import Extract, Source, present, select, span_of
from millpond.pipelines.files.mapping import Block, Mapping, read_blocks


def read_long(source: Source) -> Iterator[Extract]:
    def number_places(mapping: Mapping) -> list[int]:
        mapping.require("tag", "value", "date" if "date" in mapping.places else "time")
        roles = ("value", "lower_tolerance", "upper_tolerance")
        return [mapping.places[role] for role in roles if role in mapping.places]

    return read_blocks(source, _read_long, ("time",), number_places)


def read_wide(source: Source) -> Iterator[Extract]:
    def number_places(mapping: Mapping) -> list[int]:
        mapping.require("date" if "date" in mapping.places else "time")
        return [place for place, _, _ in _tag_columns(mapping)]

    return read_blocks(source, _read_wide, ("time",), number_places)


def _read_long(block: Block) -> Iterator[Extract]:
    time, tag = block.times("sensor", "tag", "location"), block.cells("tag")
    number, text = _values(block, block.mapping.places["value"])
    readings = block.details() | {"tag": tag, "time": time, "number": number, "text": text}
    readings |= {"sensor": block.labels("sensor"), "location": block.labels("location")}
    for role, filled in (
        ("time", present(time)),
        ("tag", present(tag)),
        ("value", present(number) | present(text)),
    ):
        block.verdicts.refuse(~filled, f"{block.name(role)} is empty")
    good = block.verdicts.good
    yield Extract(readings=select(readings, good), span=span_of(arrays.to_numpy(time)[good]))


def _read_wide(block: Block) -> Iterator[Extract]:
    time = block.times()
    block.verdicts.refuse(~present(time), f"{block.name('time')} is empty")
    columns = [
        (tag, unit, *_values(block, place)) for place, tag, unit in _tag_columns(block.mapping)
    ]
    good, lines = block.verdicts.good, arrays.from_numpy(block.grid.lines)
    for tag, unit, number, text in columns:
        readings = {"tag": tag, "unit": unit, "time": time, "number": number, "text": text}
        filled = present(number) | present(text)
        yield Extract(readings=select(readings | {"line": lines}, good & filled))
    yield Extract(span=span_of(arrays.to_numpy(time)[good]))


def _tag_columns(mapping: Mapping) -> list[tuple[int, str, str | None]]:
    """Return each tag's place, name and unit. A unit stands below the header, or in [brackets]."""
    names, header = mapping.table.names, mapping.table.header
    try:
        chosen = {
            names.index(find_column(names, column)): tag
            for tag, column in mapping.source.settings.tags.items()
        }
    except InputError as error:
        raise InputError(f"{mapping.source.name}: {error}") from None
    rest = (place for place in range(len(names)) if place not in mapping.places.values())
    columns = []
    for place in chosen or rest:
        with_unit = re.fullmatch(r"(.+?) ?\[(.+)\]", names[place])
        below = header.units[place] if place < len(header.units) else ""
        name, unit = with_unit.groups() if with_unit else (names[place], below)
        columns.append((place, chosen.get(place, name), unit or None))
    return columns


def _values(block: Block, place: int) -> tuple[pa.Array, pa.Array]:
    """Return a column's numbers, and as text its words and any digits that a number would lose."""
    cells, parsed = block.grid.columns[place], block.try_numbers(place)
    problems = dict(parsed.problems)
    is_text = arrays.to_numpy(pc.match_substring_regex(cells, r"^(0\d+|\d{16,})$")).copy()
    is_text[problems.pop(numbers.NOT_A_NUMBER, np.zeros(0, np.int64))] = True
    name = block.mapping.table.names[place]
    number = block.verdicts.accept(name, cells, Parsed(parsed.values, problems))
    return number, arrays.null_where(cells, ~is_text)
