"""The REST API, under /api/v1."""

from fastapi import APIRouter

from millpond.serving.api import cycles, parts, plant, results, signals
from millpond.serving.api.answers import Problem

router = APIRouter(
    prefix="/api/v1",
    responses={"4XX": {"model": Problem, "description": "The cause, and what to do about it"}},
)
for module in (plant, signals, cycles, parts, results):
    router.include_router(module.router)
