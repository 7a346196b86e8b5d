import asyncio
import struct
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest
from asyncua import ua
from asyncua.common.utils import Buffer
from asyncua.ua.ua_binary import struct_from_binary, struct_to_binary
from hypothesis import given, settings
from hypothesis import strategies as st

from millpond.ingestion import unpack, wire
from millpond.ingestion.opcua.decode import NO_TIME, Run, decode
from millpond.ingestion.opcua.values import Types, to_cell

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
SCALARS = {
    "Boolean": st.booleans(),
    "SByte": st.integers(-(2**7), 2**7 - 1),
    "Byte": st.integers(0, 2**8 - 1),
    **{f"Int{bits}": st.integers(-(2 ** (bits - 1)), 2 ** (bits - 1) - 1) for bits in (16, 32, 64)},
    **{f"UInt{bits}": st.integers(0, 2**bits - 1) for bits in (16, 32, 64)},
    "Float": st.floats(width=32),
    "Double": st.floats(),
    "String": st.text(max_size=5),
    "ByteString": st.binary(max_size=5),
    "Guid": st.uuids(),
}
VARIANTS = st.one_of(
    st.builds(ua.Variant, values | st.lists(values, max_size=3), st.just(ua.VariantType[name]))
    for name, values in SCALARS.items()
)
TIMES = st.none() | st.datetimes(datetime(1971, 1, 1), datetime(2199, 1, 1), timezones=st.just(UTC))
STATUSES = st.none() | st.builds(ua.StatusCode, st.integers(0, 2**32 - 1))
NOTIFICATIONS = st.builds(
    ua.MonitoredItemNotification,
    st.integers(0, 2**32 - 1),
    st.builds(ua.DataValue, st.none() | VARIANTS, STATUSES, TIMES, TIMES),
)


def run_of(notifications):
    return Run(b"".join(map(struct_to_binary, notifications)), len(notifications))


def double(value, **more):
    return ua.MonitoredItemNotification(
        1, ua.DataValue(ua.Variant(value, ua.VariantType.Double), **more)
    )


@given(st.lists(st.lists(NOTIFICATIONS, max_size=6), max_size=3))
def test_bulk_decoding_agrees_with_asyncua(messages):
    values = decode([run_of(message) for message in messages])

    encoded = [struct_to_binary(one) for message in messages for one in message]
    expected = [struct_from_binary(ua.MonitoredItemNotification, Buffer(one)) for one in encoded]
    assert values.is_whole
    assert values.handle.tolist() == [one.ClientHandle for one in expected]
    for row, reference in enumerate(one.Value for one in expected):
        assert values.status[row] == (reference.StatusCode or ua.StatusCode()).value
        times = reference.SourceTimestamp, reference.ServerTimestamp
        in_us = [(time - EPOCH) // timedelta(microseconds=1) if time else NO_TIME for time in times]
        assert [values.source_us[row], values.server_us[row]] == in_us
        ours = values.objects.get(row, float(values.number[row]) if values.is_number[row] else None)
        assert ours == reference.to_python() or repr(ours) == repr(reference.to_python())


def test_picoseconds_lie_between_the_two_times_as_the_standard_says():
    ticks = 116_444_736_000_000_000 + 17_000_000_000_000_000
    encoded = struct.pack("<IBBdIqHqH", 7, 0x3F, 11, 2.5, 0x480, ticks, 999, ticks + 10, 999)
    values = decode([Run(encoded * 2, 2)])
    assert values.source_us.tolist() == [1_700_000_000_000_000] * 2
    assert values.server_us.tolist() == [1_700_000_000_000_001] * 2
    assert (values.status.tolist(), values.number.tolist()) == ([0x480] * 2, [2.5] * 2)


def test_a_value_may_be_only_a_status_or_nothing_at_all():
    values = decode([Run(struct.pack("<IBI", 1, 2, 0x80000000) + struct.pack("<IB", 2, 0), 2)])
    assert (values.handle.tolist(), values.status.tolist()) == ([1, 2], [0x80000000, 0])
    assert values.is_whole and not values.is_number.any()


@given(st.binary(max_size=60), st.integers(1, 2**31 - 1))
def test_garbage_spoils_only_the_rest_of_its_own_message(garbage, count):
    good = run_of([double(1.0)])
    values = decode([Run(good.data + garbage, 100 + count), run_of([double(2.0)])])
    assert not values.is_whole
    assert (values.number[0], values.number[-1]) == (1.0, 2.0)


class Catalogue:
    """Answers for a server whose only type of its own is one structure."""

    def __init__(self, definition):
        self._answers = {
            ua.AttributeIds.DataType: STRUCTURE,
            ua.AttributeIds.DataTypeDefinition: definition,
        }

    async def read(self, nodes, attribute):
        return [self._answers.get(attribute)]

    async def references(self, *_):
        return [[]]


def through_the_wire(variant, definition=None):
    """Return an encoded variant as the lake gets it, or None if its message breaks off there."""
    values = decode([Run(b"\x01" + variant, 1)], handle=0)
    if not values.is_whole:
        return None
    cells = asyncio.run(Types(Catalogue(definition)).cells(values, lambda _: ua.NodeId(1), 1))
    cell = dict(zip(("number", "text", "array"), cells.get(0, [None] * 3), strict=True))
    columns = {name: [part] for name, part in (cell | {"tag": 0}).items()}
    columns["status"] = values.status.tolist()
    stream = wire.Stream(wire.describe("plc", "opc.tcp://plc", "a"))
    (row,) = unpack.read_samples(stream.samples(None, 0, ["a"], [None], columns)).to_pylist()
    return row


STRUCTURE = ua.NodeId(1, 2)
# Lengths, masks and ids that lead further into a value, where random bytes would end it at once.
BODIES = st.lists(
    st.sampled_from([-1, 0, 1, 2, 3, 1000, 2**31 - 1]).map(struct.Struct("<i").pack)
    | st.integers(0, 25).map(lambda kind: bytes([kind]))
    | st.binary(max_size=8),
    max_size=14,
).map(b"".join)


@settings(max_examples=500)
@given(st.integers(0, 31), st.sampled_from([0, 0x40, 0x80, 0xC0]), BODIES)
def test_whatever_decodes_can_be_sent_and_read_in_the_lake(kind, shape, body):
    row = through_the_wire(bytes([kind | shape]) + body + bytes(40))
    assert row is None or row["status"] in (0, ua.StatusCodes.BadDecodingError)


FIELDS = st.builds(
    ua.StructureField,
    Name=st.text(max_size=2),
    DataType=st.just(STRUCTURE) | st.integers(0, 30).map(ua.NodeId),
    ValueRank=st.integers(-1, 3),
    IsOptional=st.booleans(),
)


@settings(max_examples=300)
@given(st.lists(FIELDS, max_size=3), st.sampled_from(ua.StructureType), BODIES)
def test_any_structure_arrives_decoded_or_with_its_bytes(fields, kind, body):
    definition = ua.StructureDefinition(STRUCTURE, StructureType=kind, Fields=fields)
    encoded = b"\x16\x01\x02\x01\x00\x01" + struct.pack("<i", len(body)) + body
    assert through_the_wire(encoded, definition)["text"].startswith("{")


def test_a_matrix_keeps_its_values_whatever_its_size_or_stated_shape():
    def matrix(values, *shape):
        dimensions = struct.pack(f"<i{len(shape)}i", len(shape), *shape)
        encoded = b"\x01\xc3" + struct.pack("<i", len(values)) + values + dimensions
        return decode([Run(encoded, 1)], handle=0).objects[0]

    picture = np.random.default_rng(0).integers(0, 256, (1024, 1280), np.uint8)
    assert matrix(picture.tobytes(), 1024, 1280) == picture.tolist()
    assert matrix(b"\1\2\3", 1000, 1000) == [1, 2, 3]
    assert matrix(b"", 2**31 - 1, 0) == []


def test_a_value_nested_too_deeply_to_write_is_a_bad_sample_and_stops_nothing():
    nested = (b"\x98" + struct.pack("<i", 1)) * 280 + b"\x0c" + struct.pack("<i", 1) + b"x"
    assert through_the_wire(nested)["status"] == ua.StatusCodes.BadDecodingError


@pytest.mark.parametrize(
    ("value", "cell"),
    [
        (2**53, (2.0**53, None, None)),
        (-(2**53) - 1, (-(2.0**53), "-9007199254740993", None)),
        ([True, False], (None, None, [1.0, 0.0])),
        ([], (None, None, [])),
        ([2**60 + 1], (None, "[1152921504606846977]", [2.0**60])),
        ([[1, 2], [3, 4]], (None, "[[1,2],[3,4]]", [1.0, 2.0, 3.0, 4.0])),
        (["a", None], (None, '["a",null]', None)),
        ({"x": float("inf")}, (None, '{"x":"Infinity"}', None)),
    ],
)
def test_text_keeps_what_number_and_array_would_lose(value, cell):
    assert to_cell(value) == cell
