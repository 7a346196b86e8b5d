"""Root cause analysis: why parts fail a test.

`analyze` does it all. Its stages also work alone, on Spark, pandas or Arrow: `part_graphs`,
`extract_features`, `feature_matrix`, and `analyze` again on a matrix for models and findings.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from millpond.rca.analysis import analyze, analyze_many
    from millpond.rca.evidence import Finding
    from millpond.rca.extractors import Extractor, extractor
    from millpond.rca.findings import Findings
    from millpond.rca.stages import extract_features, feature_matrix, part_graphs
    from millpond.rca.targets import Target

__all__ = [
    "Extractor",
    "Finding",
    "Findings",
    "Target",
    "analyze",
    "analyze_many",
    "extract_features",
    "extractor",
    "feature_matrix",
    "part_graphs",
]

# Loaded on first use, so that a file of extractors imports none of the statistics.
_MODULES = {
    "analysis": ("analyze", "analyze_many"),
    "evidence": ("Finding",),
    "extractors": ("Extractor", "extractor"),
    "findings": ("Findings",),
    "stages": ("extract_features", "feature_matrix", "part_graphs"),
    "targets": ("Target",),
}


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
