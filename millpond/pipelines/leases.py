"""One writer at a time. A second waits its turn, and a dead writer's turn passes on."""

import fcntl
import threading
import time
import uuid
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from millpond.core.errors import SetupError
from millpond.pipelines.storage import Storage

PATIENCE_SECONDS = 3600.0  # Longer than a load or a compaction should take.
EXPIRY_SECONDS = 60.0  # On S3, a lease that goes unrenewed this long has lost its holder.
_POLL_SECONDS = 0.2

_turns: defaultdict[str, threading.RLock] = defaultdict(threading.RLock)
_held: dict[str, threading.Event] = {}  # By URL: set once another writer has taken it over.


@contextmanager
def lease(storage: Storage, name: str) -> Iterator[None]:
    """Hold the lease of this name. The thread that holds it may take it again."""
    file = f"locks/{name}"
    url = storage.url(file)
    with _turns[url]:
        if url in _held:
            if _held[url].is_set():
                raise SetupError(f"The lease {url} ran out, so this writer stops. Run it again.")
            yield
            return
        lost = threading.Event()
        with _on_s3(storage, file, lost) if storage.config.on_s3 else _on_disk(Path(url)):
            _held[url] = lost
            try:
                yield
            finally:
                del _held[url]


def _attempts(url: object) -> Iterator[None]:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while time.monotonic() < deadline:
        yield
        time.sleep(_POLL_SECONDS)
    raise SetupError(f"Another writer still holds {url}. Stop it, or let it finish.")


@contextmanager
def _on_disk(path: Path) -> Iterator[None]:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        for _ in _attempts(path):
            with suppress(BlockingIOError):
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
        yield


@contextmanager
def _on_s3(storage: Storage, name: str, lost: threading.Event) -> Iterator[None]:
    """Hold an object by conditional puts.

    Its holder keeps rewriting it, and a waiter takes over one that has stopped changing. Each
    times that on its own clock, so clocks need not agree.
    """
    from botocore.exceptions import BotoCoreError, ClientError

    place = {"Bucket": storage.bucket, "Key": storage.key(name)}

    def put(**condition: str) -> str | None:
        try:
            return str(storage.s3.put_object(Body=uuid.uuid4().hex, **place, **condition)["ETag"])
        except ClientError as error:
            if error.response["ResponseMetadata"]["HTTPStatusCode"] in (404, 409, 412):
                return None
            raise

    tag, seen, since = None, "", time.monotonic()
    for _ in _attempts(storage.url(name)):
        if tag := put(IfNoneMatch="*"):
            break
        with suppress(ClientError):  # Released just now.
            if (current := storage.s3.head_object(**place)["ETag"]) != seen:
                seen, since = current, time.monotonic()
        if time.monotonic() - since > EXPIRY_SECONDS and (tag := put(IfMatch=seen)):
            break

    done = threading.Event()

    def renew() -> None:
        nonlocal tag
        renewed = time.monotonic()
        while not lost.is_set() and not done.wait(EXPIRY_SECONDS / 6):
            with suppress(BotoCoreError, ClientError):
                tag, renewed = put(IfMatch=str(tag)), time.monotonic()
            if tag is None or time.monotonic() - renewed > EXPIRY_SECONDS / 2:
                lost.set()

    renewer = threading.Thread(target=renew, daemon=True)
    renewer.start()
    try:
        yield
    finally:
        done.set()
        renewer.join()
        if not lost.is_set():
            storage.s3.delete_object(**place)
