"""The step that keeps gold's KPIs. The production days that a load touched are computed anew."""

from millpond.pipelines.kpis.days import scope_of_machines, scope_of_readings
from millpond.pipelines.load import Load


def refine(load: Load) -> None:
    if scope := scope_of_readings(load, "capability"):
        from millpond.pipelines.kpis import capability

        capability.refresh(load, scope)
    if scope := scope_of_machines(load):
        from millpond.pipelines.kpis import machines

        machines.refresh(load, scope)
