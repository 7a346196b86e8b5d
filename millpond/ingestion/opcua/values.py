"""Strings, arrays and structures as plain values, and those as the wire's number, text and array.

Structures are read by the definitions that their server publishes. asyncua would register a class
for each in a table that the whole process shares, where two servers' type ids collide.
"""

import dataclasses
import operator
from base64 import b64encode
from collections.abc import Callable
from datetime import datetime
from itertools import accumulate
from typing import Any

from asyncua import ua
from asyncua.ua.ua_binary import Primitives, struct_from_binary
from pydantic_core import to_json

from millpond.ingestion.opcua.decode import MALFORMED, Reader, Values
from millpond.ingestion.opcua.session import Session

type Cell = tuple[float | None, str | None, list[float] | None]
# How a data type is encoded: as a built-in type, a structure of the server's, or a standard one.
type _Layout = ua.VariantType | ua.StructureDefinition | type

_NUMERIC = {bool, int, float}
_UNIONS = (ua.StructureType.Union, ua.StructureType.UnionWithSubtypedValues)
_SUBTYPED = (ua.StructureType.StructureWithSubtypedValues, ua.StructureType.UnionWithSubtypedValues)
_ABSTRACT = {
    ua.ObjectIds.Number: ua.VariantType.Variant,
    ua.ObjectIds.Integer: ua.VariantType.Variant,
    ua.ObjectIds.UInteger: ua.VariantType.Variant,
    ua.ObjectIds.Enumeration: ua.VariantType.Int32,
}


def clean(text: str) -> str:
    """Write any bytes that were not UTF-8 as \\xNN, since JSON has no place for them."""
    if text.isascii():
        return text
    return text.encode(errors="surrogateescape").decode(errors="backslashreplace")


def to_cell(value: Any) -> Cell:
    """Return a plain value's number, text and array. Text also keeps what the other two lose."""
    if value is None or isinstance(value, str):
        return None, value, None
    if type(value) in _NUMERIC:
        return float(value), str(value) if _is_inexact(value) else None, None
    flat = value
    while isinstance(flat, list) and flat and all(isinstance(row, list) for row in flat):
        flat = [item for row in flat for item in row]
    if not isinstance(flat, list) or not (kinds := set(map(type, flat))) <= _NUMERIC:
        return None, _json(value), None
    is_lossy = flat is not value or (int in kinds and any(map(_is_inexact, flat)))
    return None, _json(value) if is_lossy else None, list(map(float, flat))


def _is_inexact(number: float) -> bool:
    return isinstance(number, int) and abs(number) > 2**53


def _json(value: Any) -> str:
    return to_json(value, inf_nan_mode="strings").decode()


class Types:
    """The data types of one session's server, each looked up when it is first met."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._by_encoding: dict[ua.NodeId, _Layout | None] = {}
        self._by_type: dict[ua.NodeId, _Layout] = {}

    async def cells(
        self, values: Values, node_of: Callable[[int], ua.NodeId], handles: int
    ) -> dict[int, Cell]:
        """Return, by row, the values that are no plain number, for the first so many handles.

        One that can't be written down gets a bad status, or it would stop its server for good.
        """
        cells = {}
        for row, value in values.objects.items():
            if (handle := int(values.handle[row])) < handles:
                try:
                    cells[row] = to_cell(await self.plain(value, node_of(handle)))
                except MALFORMED:
                    values.status[row] = ua.StatusCodes.BadDecodingError
        return cells

    async def plain(self, value: Any, variable: ua.NodeId) -> Any:
        """Return a variable's value in terms of None, numbers, strings, lists and dicts."""
        match value:
            case None | bool() | float():
                return value
            case int():
                return int(value)
            case str():
                return clean(value)
            case list() if set(map(type, value)) <= _NUMERIC:
                return value
            case list():
                return [await self.plain(item, variable) for item in value]
            case dict():
                return {clean(k): await self.plain(item, variable) for k, item in value.items()}
            case bytes():
                return b64encode(value).decode()
            case datetime():
                return value.isoformat()
            case ua.ExtensionObject():
                return await self._open(value, variable)
            case ua.Variant() | ua.DataValue() | ua.XmlElement():
                return await self.plain(value.Value, variable)
            case ua.LocalizedText():
                return await self.plain(value.Text, variable)
            case ua.StatusCode():
                return int(value.value)
            case ua.NodeId() | ua.QualifiedName():
                return clean(value.to_string())
        if not dataclasses.is_dataclass(value):
            return str(value)
        fields = (field.name for field in dataclasses.fields(value) if field.init)
        return await self.plain({name: getattr(value, name) for name in fields}, variable)

    async def _open(self, structure: ua.ExtensionObject, variable: ua.NodeId) -> Any:
        """Decode a structure. One that can't be decoded keeps its type id and its bytes."""
        if structure.Body is None:
            return None
        try:
            if layout := await self._layout_of_encoding(structure.TypeId, variable):
                body = Reader(structure.Body)
                fields = await self._read(layout, body)
                if not body:
                    return await self.plain(fields, variable)
        except MALFORMED:
            pass
        return await self.plain({"type_id": structure.TypeId, "base64": structure.Body}, variable)

    async def _read(self, layout: _Layout, body: Reader) -> Any:
        if isinstance(layout, ua.StructureDefinition):
            return await self._read_fields(layout, body)
        if isinstance(layout, ua.VariantType):
            return body.scalar(layout)
        return struct_from_binary(layout, body)

    async def _read_fields(
        self, definition: ua.StructureDefinition, body: Reader
    ) -> dict[str, Any]:
        """OPC 10000-6, 5.2.6 to 5.2.8."""
        fields, kind = definition.Fields, definition.StructureType
        if kind in _UNIONS:
            chosen = Primitives.UInt32.unpack(body)
            fields = [fields[chosen - 1]] if chosen else []
        elif kind == ua.StructureType.StructureWithOptionalFields:
            mask = Primitives.UInt32.unpack(body)
            optional = [field for field in fields if field.IsOptional]
            absent = {field.Name for bit, field in enumerate(optional) if not mask >> bit & 1}
            fields = [field for field in fields if field.Name not in absent]
        values = {}
        for field in fields:
            layout = await self._layout_of_type(field.DataType)
            if kind in _SUBTYPED and field.IsOptional:
                is_structure = (
                    not isinstance(layout, ua.VariantType)
                    or layout == ua.VariantType.ExtensionObject
                )
                layout = ua.VariantType.ExtensionObject if is_structure else ua.VariantType.Variant
            values[field.Name or ""] = await self._read_ranked(layout, field.ValueRank, body)
        return values

    async def _read_ranked(self, layout: _Layout, rank: int, body: Reader) -> Any:
        async def read(shape: list[int]) -> Any:
            if not shape:
                return await self._read(layout, body)
            return [await read(shape[1:]) for _ in range(shape[0])]

        if rank <= 1:
            return await read([body.count()] if rank >= 0 else [])
        shape = [body.count() for _ in range(body.count())] or [0]
        if any(size > len(body) for size in accumulate(shape, operator.mul)):
            raise ValueError("an array is longer than its structure")
        return await read(shape)

    async def _layout_of_encoding(self, encoding: ua.NodeId, variable: ua.NodeId) -> _Layout | None:
        if encoding.NamespaceIndex == 0:
            return ua.extension_objects_by_typeid.get(encoding)
        if encoding not in self._by_encoding:
            # A server need not list its encodings; the variable's own type is the next best guide.
            data_type = await self._parent(encoding, ua.ObjectIds.HasEncoding)
            (declared,) = await self._session.read([variable], ua.AttributeIds.DataType)
            layout = await self._layout_of_type(data_type or declared or ua.NodeId())
            fits = isinstance(layout, ua.StructureDefinition) and (
                data_type or layout.DefaultEncodingId == encoding
            )
            self._by_encoding[encoding] = layout if fits else None
        return self._by_encoding[encoding]

    async def _layout_of_type(self, data_type: ua.NodeId) -> _Layout:
        if data_type not in self._by_type:
            self._by_type[data_type] = _standard(data_type) or await self._look_up(data_type)
        return self._by_type[data_type]

    async def _look_up(self, data_type: ua.NodeId) -> _Layout:
        (definition,) = await self._session.read([data_type], ua.AttributeIds.DataTypeDefinition)
        if isinstance(definition, ua.StructureDefinition):
            (is_abstract,) = await self._session.read([data_type], ua.AttributeIds.IsAbstract)
            is_bare = is_abstract and definition.DefaultEncodingId.is_null()
            return ua.VariantType.ExtensionObject if is_bare else definition
        supertype = await self._parent(data_type, ua.ObjectIds.HasSubtype)
        return await self._layout_of_type(supertype) if supertype else ua.VariantType.Null

    async def _parent(self, node: ua.NodeId, kind: int) -> ua.NodeId | None:
        (found,) = await self._session.references([node], kind, ua.BrowseDirection.Inverse)
        return found[0].NodeId if found else None


def _standard(data_type: ua.NodeId) -> _Layout | None:
    number = data_type.Identifier
    if data_type.NamespaceIndex != 0 or not isinstance(number, int):
        return None
    if number <= ua.VariantType.DiagnosticInfo:
        return ua.VariantType(number)
    return _ABSTRACT.get(number) or ua.extension_objects_by_datatype.get(data_type)
