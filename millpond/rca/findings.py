"""The result of an analysis, and the files that it writes."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from millpond.core.errors import InputError
from millpond.core.tables import arrays, write_table
from millpond.rca.evidence import Finding
from millpond.rca.targets import Outcome

if TYPE_CHECKING:
    import pandas as pd

    from millpond.rca.models import ModelCheck
    from millpond.rca.stats.study import Study


@dataclass(frozen=True)
class Stop:
    """A station on the line. A feeder makes sub-assemblies or lots."""

    name: str
    is_feeder: bool = False
    is_after: bool = False


@dataclass(frozen=True, eq=False, repr=False)
class Findings:
    """Why parts fail one test. `ranked` has the causes, best first, and then the leads.

    `set_aside` says why each feature that isn't a candidate is not. `extractor_errors` has each
    failing extractor's count of parts and first error. `detectable` is the effect that the data
    would have shown: a ratio of failure rates, or a shift of a numeric result.
    """

    ranked: list[Finding]
    symptoms: list[Finding]
    set_aside: dict[str, str]
    extractor_errors: dict[str, tuple[int, str]]
    candidates: int
    detectable: float
    line: list[Stop]
    notes: list[str]
    outcome: Outcome
    timezone: str
    study: Study = field(repr=False)
    model: ModelCheck | None = None

    @property
    def target(self) -> str:
        """The test's name, as the table spells it."""
        return self.outcome.attempts.name

    @property
    def fail(self) -> str | None:
        """The result that counts as a failure, or None for a numeric result."""
        return self.outcome.fail

    @property
    def product(self) -> str | None:
        """The type of part, if the analysis is of one."""
        return self.outcome.product

    @property
    def parts(self) -> int:
        """The number of parts that were tested."""
        return len(self.outcome.y)

    @property
    def failures(self) -> int | None:
        """The number that failed their first attempt, or None for a numeric result."""
        return None if self.fail is None else int(self.outcome.y.sum())

    @property
    def reported(self) -> list[Finding]:
        """The findings that are reported as causes."""
        return [finding for finding in self.ranked if finding.verdict != "lead"]

    @property
    def answer(self) -> str:
        """The result in a sentence or two."""
        if not self.reported:
            size = (
                f"raised {self.target} by {self.detectable:.3g}"
                if self.fail is None
                else f"made them fail {self.detectable:.1f} times as often"
            )
            return (
                f"No cause was found among {self.candidates:,} candidates. A condition on a tenth"
                f" of the parts that {size} would most likely have shown."
            )
        best = self.reported[0]
        if self.fail is None:
            effect = f"{self.target} averages {best.mean_in:.4g}, against {best.mean_out:.4g}"
        else:
            effect = f"{best.mean_in:.1%} of parts fail, against {best.mean_out:.1%}"
        doubt = " Something else that changed then can't be ruled out."
        return f"When {best.rule}, {effect} otherwise." + doubt * (best.verdict == "coincides")

    @property
    def causes(self) -> pd.DataFrame:
        """The rows of causes.csv."""
        return self.table().to_pandas()

    def table(self) -> pa.Table:
        """Return the rows of causes.csv as Arrow."""

        def texts(get: Callable[[Finding], str]) -> pa.Array:
            return arrays.strings([get(finding) for finding in self.ranked])

        def numbers(name: str, digits: int = 6) -> pa.Array:
            found = (getattr(finding, name) for finding in self.ranked)
            floats = np.array([np.nan if x is None else float(f"{x:.{digits}g}") for x in found])
            return arrays.from_numpy(floats, ~np.isnan(floats))

        def times(name: str) -> pa.Array:
            found = [getattr(finding, name) for finding in self.ranked]
            micros = np.array([round(x.timestamp() * 1e6) if x else 0 for x in found], np.int64)
            known = np.array([each is not None for each in found], np.bool_)
            return arrays.from_numpy(micros, known, pa.timestamp("us", "UTC"))

        rates = ("fail_rate_in", "fail_rate_out", "excess_failures")
        extra = ("mean_in", "mean_out") if self.fail is None else ("excess_low", "excess_high")
        return pa.table(
            {
                "rank": numbers("rank").cast(pa.int64()),
                "verdict": texts(lambda finding: finding.verdict),
                "feature": texts(lambda finding: finding.feature),
                "station": texts(lambda finding: finding.station),
                "rule": texts(lambda finding: finding.rule),
                "parts": numbers("parts", 15).cast(pa.int64()),
                **{name: numbers(name) for name in rates},
                "p_value": numbers("p_value", 3),
                "twins": texts(lambda finding: "; ".join(finding.twins)),
                **{name: numbers(name) for name in extra},
                "onset": times("onset"),
                "until": times("until"),
                "note": texts(lambda finding: finding.note),
            }
        )

    def effects(self) -> pd.DataFrame:
        """Return each cause's odds ratio (or shift) with the others held fixed, by statsmodels."""
        from millpond.rca.models import effects

        return effects(self.study, self.outcome, self.reported)

    def report(self) -> str:
        """Return the report: one HTML page that needs no network."""
        from millpond.rca.report import render

        return render(self)

    def write_report(self, path: str | Path) -> None:
        """Write the report to a file."""
        try:
            Path(path).parent.mkdir(parents=True, exist_ok=True)
            Path(path).write_text(self.report(), "utf-8")
        except OSError as error:
            raise InputError(f"{path} can't be written: {error.strerror}.") from None

    def write(self, folder: str | Path) -> None:
        """Write report.html, causes.csv and, for the cause of each rank N, affected_N.csv."""
        folder = Path(folder)
        self.write_report(folder / "report.html")
        write_table(self.table(), folder / "causes.csv")
        for stale in folder.glob("affected_*.csv"):  # An earlier run's list would mislead.
            if stale.stem.removeprefix("affected_").isdigit():
                stale.unlink()
        for finding in self.reported:
            write_table(finding.affected, folder / f"affected_{finding.rank}.csv")

    def __repr__(self) -> str:
        return f"<Findings for {self.target}: {self.answer}>"

    def _repr_html_(self) -> Any:
        from millpond.core.pages import in_notebook

        return in_notebook(self.report())
