"""The web application: pages and API behind one guard, with errors that say what to do."""

import gzip
import sys
import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path

import anyio.to_thread
import duckdb
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException

from millpond.core.config import Config
from millpond.core.errors import InputError, MillpondError
from millpond.core.pages import ASSETS, plotly_script
from millpond.serving import api, pages
from millpond.serving.engine import Engine
from millpond.serving.guard import Guard
from millpond.serving.pages.rendering import page
from millpond.serving.queries import plant
from millpond.serving.view import NotFoundError, TooLargeError, View

WORKERS = 8  # Requests worked on at once. The others wait their turn.
_STATIC = Path(__file__).with_name("static")
_FILES = {
    "plotly.js": ("text/javascript", [plotly_script()]),
    "millpond.js": ("text/javascript", [ASSETS / "charts.js", _STATIC / "serve.js"]),
    "millpond.css": ("text/css", [ASSETS / "millpond.css", _STATIC / "serve.css"]),
}


def create_app(config: Config) -> FastAPI:
    """Return the application for a lake. Any ASGI server can run it."""
    app = FastAPI(
        title="Millpond",
        version=version("millpond"),
        summary="Parts, signals, cycles, findings and forecasts, read from the lake.",
        docs_url=None,  # FastAPI's own pages load their scripts from the internet.
        redoc_url=None,
        lifespan=_lifespan,
    )
    app.state.config, app.state.engine = config, Engine(config.lake)
    app.add_middleware(Guard, config=config.serve)
    app.include_router(api.router)
    app.include_router(pages.router, include_in_schema=False)
    app.add_api_route("/static/{name}", _static_file, include_in_schema=False)
    app.add_api_route("/favicon.ico", lambda: Response(status_code=204), include_in_schema=False)
    for kind in (MillpondError, RequestValidationError, HTTPException, duckdb.IOException):
        app.add_exception_handler(kind, _explain)
    return app


@asynccontextmanager
async def _lifespan(app: FastAPI) -> AsyncIterator[None]:
    def warm_up() -> None:
        with suppress(MillpondError, duckdb.Error), View(app.state.engine) as view:
            view.rows(plant.assets(view))

    anyio.to_thread.current_default_thread_limiter().total_tokens = WORKERS
    threading.Thread(target=warm_up).start()
    yield


def _static_file(request: Request, name: str) -> Response:
    if name not in _FILES:
        raise NotFoundError("There is no such file.")
    packed = "gzip" in request.headers.get("accept-encoding", "")
    headers = {"Cache-Control": "private, max-age=86400", "Vary": "Accept-Encoding"}
    headers |= {"Content-Encoding": "gzip"} if packed else {}
    return Response(_content(name, packed), headers=headers, media_type=_FILES[name][0])


@cache
def _content(name: str, packed: bool) -> bytes:
    content = b"\n".join(path.read_bytes() for path in _FILES[name][1])
    return gzip.compress(content, 3) if packed else content


def _explain(request: Request, error: Exception) -> Response:
    headers = None
    match error:
        case RequestValidationError():
            problems = (f"`{each['loc'][-1]}`: {each['msg']}." for each in error.errors())
            status, detail = 400, " ".join(dict.fromkeys(problems))
        case HTTPException():
            status, headers = error.status_code, error.headers
            detail = f"{error.detail}. /docs lists what can be asked for."
        case NotFoundError():
            status, detail = 404, str(error)
        case TooLargeError():
            status, detail = 422, str(error)
        case InputError():
            status, detail = 400, str(error)
        case _:  # The cause may name paths or buckets, so it goes to whoever runs the server.
            print(f"Warning: {error}", file=sys.stderr, flush=True)
            with suppress(MillpondError):
                request.app.state.engine.forget()
            status, detail = 503, "The lake can't be read just now. The server's log says why."
    if request.url.path.startswith("/api/") and "html" not in request.headers.get("accept", ""):
        return JSONResponse({"detail": detail}, status, headers)
    return page(request, "error", status=status, detail=detail)
