"""Features that an engineer adds: a plain function from a part's graph to named values."""

from __future__ import annotations

import importlib.util
import numbers
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, overload

from millpond.core.errors import InputError

if TYPE_CHECKING:
    import networkx as nx

type Value = float | str | bool | None
type Function = Callable[[nx.DiGraph], Mapping[str, Value] | None]


@dataclass(frozen=True)
class Extractor:
    """A function marked by `extractor`. Calling it calls the function."""

    function: Function
    reads: frozenset[str] | None = None

    @property
    def name(self) -> str:
        """The function's name."""
        return getattr(self.function, "__name__", None) or repr(self.function)

    def __call__(self, graph: nx.DiGraph) -> dict[str, Value]:
        """Return the features of one part."""
        features = self.function(graph)
        if features is not None and not isinstance(features, (dict, Mapping)):
            raise TypeError(f"expected a dict of named features, not {type(features).__name__}")
        return dict(features or {})


@overload
def extractor(function: Function, /) -> Extractor: ...
@overload
def extractor(*, reads: Iterable[str]) -> Callable[[Function], Extractor]: ...
def extractor(
    function: Function | None = None, /, *, reads: Iterable[str] | None = None
) -> Extractor | Callable[[Function], Extractor]:
    """Mark a function from a part graph to features. Text and booleans are categorical.

    A feature named `station.name` belongs to that station. In an analysis, the graph holds only
    the visits up to the part's first attempt at the test. `reads` may list the names in `numbers`
    that the function needs, which spares Spark from moving the others.
    """
    names = None if reads is None else frozenset([reads] if isinstance(reads, str) else reads)
    if function is None:
        return partial(Extractor, reads=names)
    return function if isinstance(function, Extractor) else Extractor(function, names)


def names_read(extractors: Iterable[Extractor]) -> list[str] | None:
    """Return the names in `numbers` that these extractors need, or None for all."""
    names: set[str] = set()
    for each in extractors:
        if each.reads is None:
            return None
        names |= each.reads
    return sorted(names)


def load_extractors(path: Path) -> list[Extractor]:
    """Run a Python file, and return the extractors that it defines."""
    spec = importlib.util.spec_from_file_location("millpond_extractors", path)
    if not path.is_file() or spec is None or spec.loader is None:
        raise InputError(f"{path} is not a Python file.")
    module = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except Exception as error:
        raise InputError(f"{path} failed to load: {type(error).__name__}: {error}") from error
    if found := [each for each in vars(module).values() if isinstance(each, Extractor)]:
        return found
    raise InputError(f"{path} has no function decorated with @rca.extractor.")


type Found = dict[str, dict[int, float | str]]


def run(extractors: Sequence[Extractor], graphs: Iterable[nx.DiGraph]) -> tuple[Found, Found]:
    """Return each feature's values, and each extractor's errors, by the number of the graph."""
    features: Found = {}
    errors: Found = {}
    for number, graph in enumerate(graphs):
        for each in extractors:
            try:
                found = each(graph)
            except Exception as error:  # One odd part must not end the run.
                said = f"{type(error).__name__}: {error} (part {graph.graph['part_id']})"
                errors.setdefault(each.name, {})[number] = said
                continue
            for name, value in found.items():
                if value is not None:
                    features.setdefault(str(name), {})[number] = _stored(value)
    return features, errors


def _stored(value: Value) -> float | str:
    is_number = isinstance(value, (float, int, numbers.Real)) and not isinstance(value, bool)
    return float(value) if is_number else str(value)  # type: ignore[arg-type]
