"""The findings of root cause analysis."""

from millpond.pipelines.reader import literal
from millpond.pipelines.tables.causes import CAUSE_PARTS, CAUSES
from millpond.serving.view import NotFoundError, Row, View


def listing(view: View) -> str:
    # Twins and the report speak of any station, so they are not for a limited credential.
    hidden = "REPLACE (NULL::VARCHAR AS twins, NULL::VARCHAR AS report)" if view.assets else ""
    return f"SELECT * {hidden} FROM {view.table(CAUSES)} ORDER BY target, fail, rank, finding_id"


def find(view: View, finding_id: str) -> Row:
    if rows := view.rows(f"FROM ({listing(view)}) WHERE finding_id = {literal(finding_id)}"):
        return rows[0]
    raise NotFoundError(
        f"There is no finding '{finding_id}'. A later analysis may have dropped it."
    )


def parts(view: View, finding: Row) -> str:
    """Return SQL for the parts for which a finding's rule holds, the newest failures first."""
    return f"""
        SELECT aid, uid, asset, time, failed FROM {view.table(CAUSE_PARTS)}
        WHERE finding_id = {literal(finding["finding_id"])}
        ORDER BY failed DESC, time DESC, part_id"""


def report(view: View, finding: Row) -> bytes:
    """Return the HTML report of the analysis that gave a finding."""
    if finding["report"] and (page := view.engine.storage.read(finding["report"])):
        return page
    raise NotFoundError("This finding has no report that you can see.")
