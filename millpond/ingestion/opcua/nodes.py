"""Finding nodes, by id or by browse pattern, and what the server says about them."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from asyncua import ua

from millpond.core.errors import SetupError
from millpond.ingestion import wire
from millpond.ingestion.opcua.session import Session
from millpond.ingestion.opcua.values import clean

BROWSE_LIMIT = 200_000  # Nodes visited for one group's patterns.
_DEPTH_LIMIT = 64

# The segments of a pattern that are still to be matched.
type _Rest = tuple[str, ...]


def resolve(text: str, namespaces: Sequence[str]) -> ua.NodeId | None:
    """Return the id that a node has on the server now, or None if its namespace is not there."""
    node = ua.ExpandedNodeId.from_string(text)
    if node.NamespaceUri and node.NamespaceUri not in namespaces:
        return None
    index = namespaces.index(node.NamespaceUri) if node.NamespaceUri else node.NamespaceIndex
    return ua.NodeId(node.Identifier, index)


def spell(node: ua.NodeId, namespaces: Sequence[str]) -> str:
    """Write a node's id with its namespace's URI, which outlasts a change of index."""
    if not 0 < node.NamespaceIndex < len(namespaces):
        return node.to_string()
    uri = namespaces[node.NamespaceIndex]
    return ua.ExpandedNodeId(node.Identifier, 0, NamespaceUri=uri).to_string()


async def browse(session: Session, patterns: Iterable[str]) -> dict[str, ua.NodeId]:
    """Return the variables that match, by their path of browse names below Objects.

    `*` is any text within a name, and `**` any number of levels. A folder that matches brings all
    the variables beneath it. A variable's own children must be asked for by name.
    """
    wanted = {tuple(pattern.strip("/").split("/")) for pattern in patterns}
    wanted |= {rest[1:] for rest in wanted if rest[0] == "Objects"}
    level = [(ua.NodeId(ua.ObjectIds.ObjectsFolder), "", frozenset(wanted))]
    visited: set[tuple[ua.NodeId, frozenset[_Rest]]] = set()
    found: dict[ua.NodeId, str] = {}
    for _ in range(_DEPTH_LIMIT):
        parents, level = level, []
        children = await session.references([node for node, _, _ in parents])
        for (_, above, rests), references in zip(parents, children, strict=True):
            for reference in references:
                node = ua.NodeId(reference.NodeId.Identifier, reference.NodeId.NamespaceIndex)
                name = clean(reference.BrowseName.Name or "")
                # Below Objects, the standard's own nodes, such as Server, match no wildcard.
                is_standard = not above and node.NamespaceIndex == 0
                left = _after(name, (rest for rest in rests if not is_standard or name in rest[:1]))
                if not left or (node, left) in visited:
                    continue
                visited.add((node, left))
                if reference.NodeClass == ua.NodeClass.Variable:
                    if () in left:
                        found.setdefault(node, above + name)
                    left = frozenset(rest for rest in left if rest and rest[0] != "**")
                if left:
                    level.append((node, f"{above}{name}/", left))
        if len(visited) > BROWSE_LIMIT:
            raise SetupError(f"browse reaches over {BROWSE_LIMIT:,} nodes. Narrow its patterns")
    paths: dict[str, ua.NodeId] = {}
    for node, path in found.items():
        paths[f"{path} ({node.Identifier!s})" if path in paths else path] = node
    return paths


def _after(name: str, rests: Iterable[_Rest]) -> frozenset[_Rest]:
    """Return what is left of the patterns that go through this name."""
    for segment in name.split("/"):
        rests = {left for rest in rests for left in _step(segment, rest)}
    return frozenset(rests)


def _step(segment: str, rest: _Rest) -> list[_Rest]:
    if not rest:
        return [rest]
    if rest[0] == "**":
        return [rest, *_step(segment, rest[1:])]
    matches = re.fullmatch(".*".join(map(re.escape, rest[0].split("*"))), segment, re.S)
    return [rest[1:]] if matches else []


async def describe(
    session: Session, nodes: Mapping[str, ua.NodeId], namespaces: Sequence[str]
) -> list[wire.TagDescription]:
    """Return each tag's unit, range and description, as far as the server publishes them."""
    ids = list(nodes.values())
    units = await _property(session, ids, "EngineeringUnits")
    ranges = await _property(session, ids, "EURange")
    descriptions = await session.read(ids, ua.AttributeIds.Description)
    return [
        wire.TagDescription(
            tag=tag,
            node=spell(node, namespaces),
            unit=_text(getattr(unit, "DisplayName", None)),
            low=getattr(span, "Low", None),
            high=getattr(span, "High", None),
            description=_text(text) if _text(text) != tag.rpartition("/")[2] else None,
        )
        for (tag, node), unit, span, text in zip(
            nodes.items(), units, ranges, descriptions, strict=True
        )
    ]


def _text(localized: Any) -> str | None:
    return clean(getattr(localized, "Text", None) or "") or None


async def _property(session: Session, nodes: Sequence[ua.NodeId], name: str) -> list[Any]:
    has_property = ua.NodeId(ua.ObjectIds.HasProperty)
    step = ua.RelativePath(
        [ua.RelativePathElement(has_property, False, True, ua.QualifiedName(name))]
    )
    try:
        results = await session.in_chunks(
            "MaxNodesPerTranslateBrowsePathsToNodeIds",
            [ua.BrowsePath(node, step) for node in nodes],
            session.services.translate_browsepaths_to_nodeids,
        )
        targets = {i: one.Targets[0].TargetId for i, one in enumerate(results) if one.Targets}
        values = dict(zip(targets, await session.read(list(targets.values())), strict=True))
    except ua.UaError:  # A server that can't say still has values to give.
        values = {}
    return [values.get(i) for i in range(len(nodes))]
