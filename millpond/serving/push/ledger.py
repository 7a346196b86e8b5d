"""The durable half of an outbox: which requests an endpoint has accepted."""

from millpond.core.errors import SetupError
from millpond.pipelines.storage import Storage

FORMAT = 1
RECENT_KEYS = 200  # Kept in a small file of their own, which is rewritten at each delivery.


class Ledger:
    """Two files under the lake's checkpoints. Open and use it under the endpoint's lease."""

    def __init__(self, storage: Storage, endpoint: str) -> None:
        self._storage = storage
        self._folder = f"checkpoints/push/{endpoint}"
        older = storage.read_state(f"{self._folder}/delivered.json")
        recent = storage.read_state(f"{self._folder}/recent.json")
        if max(older.get("format", FORMAT), recent.get("format", FORMAT)) > FORMAT:
            raise SetupError(f"A later release of Millpond wrote {self._folder}. Upgrade.")
        self._recent: list[str] = recent.get("keys", [])
        self.delivered: set[str] = {*older.get("keys", ()), *self._recent}
        self.failures: dict[str, int] = recent.get("failures", {})  # By event.

    def record_delivery(self, key: str) -> None:
        self.delivered.add(key)
        self._recent.append(key)
        self.failures.pop(key, None)
        if len(self._recent) >= RECENT_KEYS:
            self._write("delivered.json", keys=sorted(self.delivered))
            self._recent = []
        self._write("recent.json", keys=self._recent, failures=self.failures)

    def record_failure(self, key: str) -> None:
        self.failures[key] = self.failures.get(key, 0) + 1
        self._write("recent.json", keys=self._recent, failures=self.failures)

    def _write(self, name: str, **state: object) -> None:
        self._storage.write_state(f"{self._folder}/{name}", {"format": FORMAT, **state})
