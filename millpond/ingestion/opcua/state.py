"""What the collector keeps in its spool about a server, to carry on after a restart."""

from pydantic import BaseModel

from millpond.ingestion.opcua.session import Ticket

# The sampling intervals to fall back to when delivery collapses.
_STEPS_MS = (100, 250, 1000)


class Item(BaseModel):
    """A tag that is asked of the server. Its place in `Setup.items` is its client handle."""

    tag: str
    group: str | None
    node: str
    unit: str | None = None
    id: int | None = None  # The server's id for it, while it is monitored.
    queue: int = 0
    sampling_ms: float = 0


class Subscription(BaseModel):
    """As the server granted it."""

    id: int
    publishing_ms: float
    keep_alive_ms: float


class Setup(BaseModel):
    """The session and its subscription. Saved when it changes."""

    settings: str = ""  # The config that it was made from.
    ticket: Ticket | None = None
    server_start: str = ""
    has_restarted: bool = False  # Since the last subscription.
    subscription: Subscription | None = None
    slowed_to_ms: float = 0
    items: list[Item] = []
    pinned: dict[str, str] = {}  # Ids that the config gives by index, with the URI first found.
    absent_since_us: dict[str, int] = {}

    @property
    def next_step_ms(self) -> float | None:
        return next((step for step in _STEPS_MS if step > self.slowed_to_ms), None)


class Hole(BaseModel):
    """A span that the subscription missed. What history can't fill becomes a gap."""

    start_us: int
    end_us: int
    reason: str
    tags: list[str] | None = None
    is_server_fault: bool = False  # The server was down or lacked the node, so history has it too.


class Progress(BaseModel):
    """Saved with every delivery. Times are on the server's clock."""

    next_sequence: int = 1
    covered_us: int | None = None  # All before it is in the spool, or in a hole or gap.
    holes: list[Hole] = []
