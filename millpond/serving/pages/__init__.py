"""The web page. Each view is a URL, and its CSV download is the API's answer to the same."""

from fastapi import APIRouter

from millpond.serving.pages import cycles, parts, plant, results, signals

router = APIRouter()
for module in (plant, signals, cycles, parts, results):
    router.include_router(module.router)
