"""The whole analysis: read the results, screen near the data, refine here, then count exactly."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cache, partial
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from millpond.core.errors import InputError, suggest
from millpond.core.tables import match_column
from millpond.core.tables.names import fold
from millpond.rca import screening, targets
from millpond.rca.columns import Column, Tolerances
from millpond.rca.data.shapes import open_source
from millpond.rca.data.source import Attempts, Cohort, Group, Reading, Source
from millpond.rca.evidence import describe, detectable
from millpond.rca.extractors import Extractor, extractor
from millpond.rca.findings import Findings, Stop
from millpond.rca.screening import Question, Survey
from millpond.rca.stats.ranking import rank, symptoms
from millpond.rca.stats.search import within_threshold
from millpond.rca.stats.study import Study, Suspect
from millpond.rca.targets import Fail, Outcome, Target

SAMPLE_PARTS = 60_000
TARGETS_A_SCAN = 16


def analyze(table: Any, target: str, fail: Fail = None, **options: Any) -> Findings:
    """Find why parts fail a test, in a Spark, pandas or Arrow table of any of the three shapes.

    `fail` is the failing value, several with commas between, or a limit such as `">5"`. Without
    it, the rarer of two values is the failure, and a number is explained as a number. The options
    are those of `analyze_many`.
    """
    return analyze_many(table, [Target(target, fail)], **options)[0]


def analyze_many(
    table: Any,
    tests: Iterable[str | Target],
    *,
    fail: Fail = None,
    by_product: bool = False,
    part_id: str | None = None,
    time: str | None = None,
    ignore: Sequence[str] = (),
    stations: Sequence[str] = (),
    start: datetime | None = None,
    end: datetime | None = None,
    tolerances: Tolerances | None = None,
    extractors: Sequence[Extractor] = (),
    estimator: Any = None,
    timezone: str = "UTC",
    row_order: bool = True,
    skipped: Callable[[Target, InputError], None] | None = None,
    progress: Callable[[str], None] | None = None,
) -> list[Findings]:
    """Analyse several tests, and with `by_product` each type of part, sharing the scans.

    `ignore` names features or stations to leave out, and `stations` gives the order of the line.
    `start` and `end` bound the time of the first attempt. `tolerances` maps a feature to its lower
    and upper limit. `estimator` is a scikit-learn model to try as well. With `skipped`, a target
    that can't be analysed, as for too few failures, is passed to it and doesn't end the run.
    """
    say = progress or (lambda _: None)
    ignore, stations = ([each] if isinstance(each, str) else each for each in (ignore, stations))
    marked = [extractor(each) for each in extractors]
    reading = Reading(part_id, time, tolerances or {}, marked, timezone, row_order)
    wanted = [each if isinstance(each, Target) else Target(each, fail) for each in tests]
    say("Reading the results")
    source = open_source(table, reading)
    order = [_find_station(source, name) for name in stations]
    found: list[Findings] = []
    for some in _batches(wanted):
        cases: list[tuple[Attempts, Target]] = []
        for target, attempts in zip(
            some, source.attempts([each.name for each in some]), strict=True
        ):
            attempts = targets.within(attempts, start, end, timezone)
            cases += targets.by_product(attempts, target) if by_product else [(attempts, target)]
        for batch in _batches(cases):
            most = max(2 * SAMPLE_PARTS // max(len(batch), 2), SAMPLE_PARTS // 3)
            jobs = []
            for attempts, target in batch:
                try:
                    outcome = targets.outcome(attempts, target, most)
                except InputError as error:
                    if skipped is None:
                        raise
                    skipped(target, error)
                else:
                    jobs.append(
                        _Job(outcome, _question(source, outcome, ignore, order, len(batch)))
                    )
            # The matrices are small, so threads would only wait for each other.
            with _thread_pools().limit(limits=1):
                found += _run(source, jobs, ignore, order, timezone, say) if jobs else []
    if estimator is not None:
        from millpond.rca.models import with_model

        say("Fitting the estimator")
        found = [with_model(each, estimator) for each in found]
    return found


@dataclass(eq=False)
class _Job:
    """One target on its way through a scan."""

    outcome: Outcome
    question: Question
    survey: Survey = field(default_factory=Survey)
    suspects: list[Suspect] = field(default_factory=list)


def _run(
    source: Source,
    jobs: list[_Job],
    ignore: Sequence[str],
    order: list[str],
    timezone: str,
    say: Callable[[str], None],
) -> list[Findings]:
    say("Screening the features")
    visitor = partial(screening.survey, [job.question for job in jobs])
    cohort = Cohort.of([(job.outcome.attempts, job.outcome.sample) for job in jobs])
    for number, survey in source.visit(cohort, visitor):
        jobs[number].survey.add(survey)
    for job in jobs:
        _check_names(job, ignore)
    needs = [screening.still_needed(job.survey, job.question) for job in jobs]
    for job, columns in zip(jobs, _fetch(source, jobs, needs, sampled=True), strict=True):
        job.survey.columns |= columns

    say("Testing the candidates")
    studies = []
    for job in jobs:
        place = _places(source, job, order)
        names = sorted(
            job.survey.columns, key=lambda n: place.get(job.survey.columns[n].station, 0)
        )
        columns = {name: job.survey.columns[name] for name in names}
        response, screened = job.outcome.response, len(job.survey.candidates)
        studies.append(Study(list(columns.values()), response, screened, place))
        ranked = rank(studies[-1])
        doubtful = job.question.doubtful
        job.suspects = sorted(
            ranked, key=lambda s: 2 if s.verdict == "lead" else bool({*s.rule.features} & doubtful)
        )

    say("Counting the affected parts")
    needs = [
        {
            name: job.survey.candidates[name]
            for suspect in job.suspects
            if suspect.verdict != "lead" and job.outcome.is_sampled
            for name in suspect.rule.features
        }
        for job in jobs
    ]
    exact = _fetch(source, jobs, needs, sampled=False)
    return [_findings(*each, timezone) for each in zip(jobs, studies, exact, strict=True)]


def _fetch(
    source: Source, jobs: list[_Job], needs: list[dict[str, str]], *, sampled: bool
) -> list[dict[str, Column]]:
    """Read some features of each target's sample, or of all its parts, in one scan."""
    found: list[dict[str, Column]] = [{} for _ in jobs]
    active = [number for number, need in enumerate(needs) if need]
    if active:
        outcomes = [jobs[number].outcome for number in active]
        cohort = Cohort.of(
            [(o.attempts, o.sample if sampled else np.arange(len(o.y))) for o in outcomes]
        )
        wanted = {name: station for need in needs for name, station in need.items()}
        visitor = partial(_select, [set(needs[number]) for number in active])
        for view, columns in source.visit(replace(cohort, wanted=wanted), visitor):
            found[active[view]] |= columns
    return found


def _select(names: list[set[str]], view: int, group: Group) -> dict[str, Column]:
    return {column.name: column for column in group.columns if column.name in names[view]}


def _findings(job: _Job, study: Study, exact: dict[str, Column], timezone: str) -> Findings:
    survey, outcome, question = job.survey, job.outcome, job.question
    ranked = []
    for number, suspect in enumerate(job.suspects, 1):
        names = set(suspect.rule.features)
        columns = exact if names <= exact.keys() else study.columns
        others = [
            each.rule for each in job.suspects if each.verdict != "lead" and each is not suspect
        ]
        may_follow = bool(names & question.doubtful)
        ranked.append(describe(number, suspect, columns, outcome, may_follow, others))
    shown = {column.name: column for column in survey.symptoms}
    signs = (
        symptoms(Study(survey.symptoms, outcome.response))[: screening.MOST_SYMPTOMS]
        if shown
        else []
    )
    notes = [*outcome.notes, f"Parts are put in order by {outcome.attempts.time_source}."]
    if outcome.is_sampled:
        notes.append(
            f"The search used {len(outcome.sample):,} of the parts. Causes are counted over all"
            " of them; the counts of leads and symptoms are estimates."
        )
    notes += [
        f"Failures cluster by {each.name}, which the tests allow for."
        for each in study.start.clusterings
        if each.variance > 0.1 and not any(each.name in f.feature for f in ranked if f.affected)
    ]
    return Findings(
        ranked=ranked,
        symptoms=[describe(n, each, shown, outcome) for n, each in enumerate(signs, 1)],
        set_aside=survey.aside,
        extractor_errors=survey.errors,
        candidates=len(survey.candidates),
        detectable=detectable(outcome, within_threshold(study)),
        line=[
            Stop(name, name in survey.feeders, name in question.after)
            for name in sorted(study.order, key=study.order.__getitem__)
        ],
        notes=notes,
        outcome=outcome,
        timezone=timezone,
        study=study,
    )


def _question(
    source: Source, outcome: Outcome, ignore: Sequence[str], order: list[str], sharing: int
) -> Question:
    attempts = outcome.attempts
    after, doubtful = source.later(attempts)
    if attempts.station in order:
        after |= set(order[order.index(attempts.station) + 1 :])
    doubtful = {name for name in doubtful if name.partition(".")[0] not in order}
    alone = set(source.stations()) <= {attempts.station, *after}
    return Question(
        target=attempts.name,
        station=attempts.station,
        has_symptoms=bool(attempts.station) and not alone,
        response=outcome.response,
        ignored=frozenset(filter(None, map(fold, ignore))),
        after=frozenset(after),
        doubtful=frozenset(doubtful),
        budget=screening.BUDGET // sharing,
    )


def _places(source: Source, job: _Job, order: list[str]) -> dict[str, int]:
    """Return each station's place: as given, else by the visits' times, else by column order."""
    lead_times = job.survey.lead_times
    usual = sorted(lead_times, key=lambda name: (-lead_times[name], name)) or source.stations()
    given = iter([name for name in order if name in usual])
    return {next(given) if name in order else name: place for place, name in enumerate(usual)}


def _check_names(job: _Job, ignore: Sequence[str]) -> None:
    survey = job.survey
    known = {*survey.candidates, *survey.aside, *(each.name for each in survey.symptoms)}
    known |= {name.partition(".")[0] for name in known} | {job.question.target}
    folded = set(map(fold, known)) if ignore else set()
    for name in ignore:
        if fold(name) not in folded:
            raise InputError(
                f"There is no column '{name}' to ignore. {suggest(name, sorted(known))}"
            )


def _find_station(source: Source, name: str) -> str:
    if found := match_column(source.stations(), name):
        return found
    raise InputError(f"There is no station '{name}'. {suggest(name, source.stations())}")


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()


def _batches[T](items: list[T]) -> list[list[T]]:
    return [items[start : start + TARGETS_A_SCAN] for start in range(0, len(items), TARGETS_A_SCAN)]
