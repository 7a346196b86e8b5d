"""What the collector tells Prometheus."""

from prometheus_client import Counter, Gauge

_BY_SOURCE = ["source"]

SAMPLES = Counter("millpond_samples", "Samples and MQTT messages put in the spool", _BY_SOURCE)
GAPS = Counter("millpond_gaps", "Gaps recorded", _BY_SOURCE)
CONNECTED = Gauge("millpond_connected", "1 while the source is subscribed to", _BY_SOURCE)
MISSING = Gauge("millpond_missing", "Nodes or topics that the source refuses", _BY_SOURCE)
BACKED_OFF = Gauge(
    "millpond_backed_off_seconds", "The sampling interval fallen back to, or 0", _BY_SOURCE
)
SPOOL_BYTES = Gauge("millpond_spool_bytes", "Bytes that wait in the spool")
SPOOL_LIMIT = Gauge("millpond_spool_limit_bytes", "Bytes at which the spool is full")
SPOOL_FULL = Gauge("millpond_spool_full", "1 while a full spool holds collection back")
SENT = Counter("millpond_sent_batches", "Batches delivered to Kafka or the landing folder")
SEND_FAILURES = Counter("millpond_send_failures", "Attempts to deliver that failed")


def total(metric: Counter | Gauge) -> float:
    """Return a metric's sum over all sources."""
    samples = (sample for family in metric.collect() for sample in family.samples)
    return sum(sample.value for sample in samples if not sample.name.endswith("_created"))
