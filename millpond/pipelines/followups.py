"""The jobs that the config names, run after a refine that had new data."""

import logging
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress

from millpond.core.config import Config
from millpond.core.config.files import Followup
from millpond.pipelines.leases import lease
from millpond.pipelines.refine import PROGRESS
from millpond.pipelines.storage import Storage

log = logging.getLogger(__name__)

STATE = "checkpoints/followups.json"
_INSIDE_A_JOB = "MILLPOND_FOLLOWUP"


def run(config: Config) -> None:
    """Run, in order, each job that has not yet seen all that is refined.

    A job counts as run once it has ended, so one that a crash cut short runs again. One that
    fails is reported and waits for the next load; it holds up neither the others nor the lake.
    """
    if not config.followups or _INSIDE_A_JOB in os.environ:
        return
    storage = Storage(config.lake)
    with lease(storage, "followups"):
        refined = storage.read_state(PROGRESS).get("batches", {})
        state = storage.read_state(STATE)
        for job in config.followups if any(refined.values()) else ():
            last = state.get(job.name, {"batches": None, "ended": 0})
            if last["batches"] == refined or time.time() - last["ended"] < 60 * job.every_minutes:
                continue
            if failure := _run_job(job):
                log.warning("The follow-up job '%s' %s.", job.name, failure)
            state[job.name] = {"batches": refined, "ended": time.time(), "failure": failure}
            storage.write_state(STATE, state)


def _run_job(job: Followup) -> str | None:
    """Return how the job failed, if it did. Its arguments may be secrets, and are not told."""
    program, *arguments = job.command
    start = [sys.executable, "-m", "millpond"] if program == "millpond" else [program]
    try:
        process = subprocess.Popen(
            [*start, *arguments],
            cwd=job.folder,
            env=os.environ | {_INSIDE_A_JOB: job.name},
            stdin=subprocess.DEVNULL,
            process_group=0,
        )
    except OSError as error:
        return f"did not start: {error.strerror}"
    try:
        status = process.wait(60 * job.timeout_minutes)
    except subprocess.TimeoutExpired:
        return f"was stopped after {job.timeout_minutes:g} minutes"
    finally:
        if process.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)  # With its children, such as a JVM.
            process.wait()
    return f"ended with status {status}" if status else None
