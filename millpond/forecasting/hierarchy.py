"""A hierarchy's levels, its nodes, and the sparse matrix that sums leaves into aggregates."""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from math import prod

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from millpond.core.errors import InputError
from millpond.forecasting.arrays import Integers

MAX_LEVELS = 512
TOTAL = "total"


@dataclass(frozen=True)
class Structure:
    """Chains of nested keys, crossed with each other. Without `totals` there are only leaves."""

    chains: tuple[tuple[str, ...], ...]
    totals: bool = True

    @property
    def keys(self) -> list[str]:
        return [key for chain in self.chains for key in chain]

    @cached_property
    def levels(self) -> list[tuple[str, ...]]:
        """The keys of each level, from the total to the leaves."""
        if not self.totals:
            return [tuple(self.keys)]
        cuts = [[chain[:depth] for depth in range(len(chain) + 1)] for chain in self.chains]
        levels = [sum(reversed(parts), ()) for parts in product(*reversed(cuts))]
        return sorted(levels, key=len)


def parse_structure(text: str) -> Structure:
    """Read `state/region * purpose`, where `/` nests and `*` crosses."""
    chains = tuple(
        tuple(key.strip() for key in re.sub(r"^\s*\((.*)\)\s*$", r"\1", chain).split("/"))
        for chain in text.split("*")
    )
    if not all(key for chain in chains for key in chain):
        raise InputError(
            f"The hierarchy '{text}' lacks a name. Write it like state/region * purpose."
        )
    if prod(len(chain) + 1 for chain in chains) > MAX_LEVELS:
        raise InputError(f"The hierarchy has over {MAX_LEVELS} levels. Nest with / where you can.")
    return Structure(chains)


@dataclass(frozen=True)
class Hierarchy:
    """Nodes in order: the aggregates level by level, then the leaves.

    `nodes` has the keys, null for "all", and `level`. `sums[aggregate, leaf]` is 1 for each leaf
    under an aggregate.
    """

    nodes: pa.Table
    sums: sparse.csr_array

    @property
    def aggregates(self) -> int:
        return int(self.sums.shape[0])


def build(
    leaves: pa.Table, structure: Structure, fixed: tuple[str, ...], names: dict[str, str]
) -> Hierarchy:
    """Return the hierarchy over distinct leaves, in their order.

    `fixed` keys hold for all nodes. `names` is what each key is called in `level`.
    """
    codes = {key: sorted_codes(leaves[key]) for key in structure.keys}
    tables, members, sizes = [], [], []
    for level in structure.levels:
        rows = leaves
        if level != structure.levels[-1]:
            node = combine([codes[key] for key in level], len(leaves))
            members.append(np.argsort(node, kind="stable").astype(np.int32))
            sizes.append(np.bincount(node))
            rows = leaves.take(members[-1][sizes[-1].cumsum() - 1])
        columns = {
            key: rows[key] if key in level + fixed else pa.nulls(len(rows), pa.string())
            for key in names
        }
        name = "/".join(names[key] for key in level) or TOTAL
        tables.append(pa.table({**columns, "level": pa.repeat(name, len(rows))}))
    indices = np.concatenate([np.zeros(0, np.int32), *members])
    pointers = np.concatenate([[0], *sizes]).cumsum()
    shape = len(pointers) - 1, len(leaves)
    sums = sparse.csr_array((np.ones(len(indices)), indices, pointers), shape=shape)
    return Hierarchy(pa.concat_tables(tables), sums)


def sorted_codes(column: pa.ChunkedArray) -> Integers:
    """Number a column's distinct values in their order."""
    encoded = pc.dictionary_encode(column, "encode").combine_chunks()
    ranks = pc.rank(encoded.dictionary).to_numpy().astype(np.int32) - 1
    return np.asarray(ranks[encoded.indices.to_numpy()])


def combine(codes: list[Integers], count: int) -> Integers:
    """Number the distinct combinations of several columns' codes, in their order."""
    combined = np.zeros(count, np.int64)
    for column in codes:
        width = int(column.max(initial=0)) + 1
        if int(combined.max(initial=0)) * width > 2**62:
            combined = sorted_codes(pa.chunked_array([combined])).astype(np.int64)
        combined *= width
        combined += column
    return sorted_codes(pa.chunked_array([combined]))
