"""A hierarchy's levels, and the sparse matrix that sums leaves into aggregates."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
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


def summing_matrix(
    codes: Mapping[str, Integers], levels: Sequence[Sequence[str]], leaves: int
) -> sparse.csr_array:
    """Return a row for each node of these levels, with a 1 for each leaf under it.

    `codes` number the leaves' keys. Within a level, nodes are in the order of their keys.
    """
    members, firsts = [np.zeros(0, np.int32)], []
    for depth, level in enumerate(levels):
        node = _joined([codes[key] for key in level], leaves)
        members.append(np.argsort(node, kind="stable").astype(np.int32))
        firsts.append(np.flatnonzero(np.diff(node[members[-1]], prepend=-1)) + depth * leaves)
    indices = np.concatenate(members)
    pointers = np.concatenate([*firsts, [len(indices)]])
    if len(indices) < 2**31:
        pointers = pointers.astype(np.int32)
    return sparse.csr_array((np.ones(len(indices)), indices, pointers), (len(pointers) - 1, leaves))


def sorted_codes(column: pa.ChunkedArray) -> Integers:
    """Number a column's distinct values in their order."""
    encoded = pc.dictionary_encode(column, "encode").combine_chunks()
    ranks = pc.rank(encoded.dictionary).to_numpy().astype(np.int32) - 1
    return np.asarray(ranks[encoded.indices.to_numpy()])


def key_codes(rows: pa.Table, keys: Sequence[str]) -> dict[str, Integers]:
    return {key: sorted_codes(rows[key]) for key in keys}


def combine(codes: Iterable[Integers], count: int) -> Integers:
    """Number the distinct combinations of several columns' codes, in their order."""
    return sorted_codes(pa.chunked_array([_joined(codes, count)]))


def order_by(codes: Iterable[Integers], count: int) -> Integers:
    """Return the rows in the order of several columns' codes."""
    return np.argsort(_joined(codes, count), kind="stable")


def _joined(codes: Iterable[Integers], count: int) -> Integers:
    """Return one number a row that sorts as its codes do."""
    joined = np.zeros(count, np.int64)
    for column in codes:
        width = int(column.max(initial=0)) + 1
        if int(joined.max(initial=0)) * width > 2**62:
            joined = sorted_codes(pa.chunked_array([joined])).astype(np.int64)
        joined *= width
        joined += column
    return joined
