"""The forms of an answer: a page of JSON, or the whole as CSV."""

import io
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import pyarrow as pa
from fastapi import Depends, Query, Request, Response
from pydantic import BaseModel, Field
from pydantic_core import to_json

from millpond.core.tables import write_table
from millpond.serving.parameters import MAX_COUNT, Seen
from millpond.serving.view import TooLargeError, View, to_rows

MAX_PAGE = 10_000
MAX_CSV_ROWS = 1_000_000  # About what a spreadsheet opens.

Format = Annotated[
    Literal["json", "csv"], Query(description=f"CSV is whole, up to {MAX_CSV_ROWS:,} rows")
]
OR_CSV: dict[int | str, dict[str, Any]] = {200: {"content": {"text/csv": {}}}}


class Problem(BaseModel):
    detail: str


class Page(BaseModel):
    items: list[dict[str, Any]]
    next: str | None = Field(description="The path of the next page; null on the last")


def as_json(content: object) -> Response:
    """JSON has no NaN or infinity, so those go as the strings "NaN" and "Infinity"."""
    return Response(to_json(content, inf_nan_mode="strings"), media_type="application/json")


def as_csv(rows: pa.Table, name: str) -> Response:
    if len(rows) > MAX_CSV_ROWS:
        raise TooLargeError(
            f"This has more than {MAX_CSV_ROWS:,} rows, and a download is never cut short. "
            "Ask for a shorter range, or use `millpond export`."
        )
    write_table(rows, content := io.BytesIO(), format="csv")
    headers = {"Content-Disposition": f'attachment; filename="{name}.csv"'}
    return Response(content.getbuffer(), headers=headers, media_type="text/csv")


def whole(view: View, listing: str) -> pa.Table:
    """Return enough of a listing for `as_csv` to give it all or to refuse."""
    return view.query(f"{listing} LIMIT {MAX_CSV_ROWS + 1}")


@dataclass(frozen=True)
class _Paging:
    request: Request
    view: Seen
    limit: Annotated[int, Query(ge=1, le=MAX_PAGE, description="Rows in a page")] = 100
    offset: Annotated[int, Query(ge=0, le=MAX_COUNT, description="Rows to skip")] = 0
    format: Format = "json"

    @property
    def count(self) -> int:
        """The rows of a listing that the answer rests on."""
        return 1 + (MAX_CSV_ROWS if self.format == "csv" else self.offset + self.limit)

    def answer(self, listing: str, name: str) -> Response:
        """Answer with a listing: SQL that ends in its order."""
        if self.format == "csv":
            return as_csv(whole(self.view, listing), name)
        rows = self.view.query(f"{listing} LIMIT {self.limit + 1} OFFSET {self.offset}")
        following = self.request.url.include_query_params(offset=self.offset + self.limit)
        next_path = f"{following.path}?{following.query}" if len(rows) > self.limit else None
        return as_json({"items": to_rows(rows.slice(0, self.limit)), "next": next_path})


Paging = Annotated[_Paging, Depends()]
PAGED: dict[str, Any] = {"response_model": Page, "responses": OR_CSV}
