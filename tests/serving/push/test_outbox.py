import json
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pyarrow as pa
import pytest

from millpond.serving.push import ledger, outbox
from tests.support.browser import serving
from tests.support.lakes import configure
from tests.support.machine import MILLPOND, free_port, wait_until
from tests.support.served import delta, minute, write


class Endpoint(ThreadingHTTPServer):
    """Keeps each request, and answers with the status that `answer` gives for its body."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/hook/s3cret"
        self.answer = lambda body: 200
        self.tried, self.accepted = [], []


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        raw = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.tried.append((self.headers, raw))
        status = self.server.answer(body := json.loads(raw))
        if status == 200:
            self.server.accepted.append(body)
        self.send_response(status)
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def endpoint(monkeypatch):
    monkeypatch.setattr(outbox, "RETRY_SECONDS", (0, 0))
    with Endpoint() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.fixture
def export(tmp_path, millpond):
    return lambda: millpond("export", "--config", tmp_path / "millpond.toml")


def pushing(folder, url, more=""):
    return configure(folder, f'[[push]]\nname = "iot"\nurl = "{url}"\n{more}')


def add_run(config, count, start=0, **more):
    run = {"run_id": "weld", "asset": "a/robot"}
    times = [minute(start + i / 6000) for i in range(count)]
    columns = {name: [value] * count for name, value in (run | {"tag": "current"}).items()}
    write(config, "silver.readings", pa.table(columns | {"time": times, "number": range(count)}))
    run |= {"start_time": times[0], "end_time": times[-1], "samples": count, "finished": True}
    write(config, "silver.runs", [run | {"sha256": "v1"} | more])


def add_alerts(config, *ids, **more):
    alert = {"asset": "a/robot", "start_time": minute(0), "message": "<!here> too hot"}
    write(config, "gold.alerts", [alert | {"alert_id": each} | more for each in ids])


def test_a_run_goes_in_chunks_of_ten_thousand_then_its_end(tmp_path, endpoint, export):
    config = pushing(tmp_path, endpoint.url, 'headers = { Authorization = "Bearer t" }')
    add_run(config, 20_001)
    assert export().stdout == "1 runs pushed to iot\n"
    *chunks, end = endpoint.accepted
    assert [(c["chunk"], len(c["readings"])) for c in chunks] == [(1, 10_000), (2, 10_000), (3, 1)]
    assert [r["number"] for chunk in chunks for r in chunk["readings"]] == list(range(20_001))
    assert (end["event"], end["chunks"], end["reading_count"]) == ("run_finished", 3, 20_001)
    assert len({headers["Idempotency-Key"] for headers, _ in endpoint.tried}) == 4
    assert {headers["Authorization"] for headers, _ in endpoint.tried} == {"Bearer t"}
    assert (export().stdout, len(endpoint.tried)) == ("Nothing new.\n", 4)


def test_a_retry_has_the_same_key_and_body_and_a_rerun_resumes(tmp_path, endpoint, export):
    add_run(pushing(tmp_path, endpoint.url), 10_001)
    endpoint.answer = lambda body: 503 if body.get("chunk") == 2 else 200
    failed = export()
    assert (failed.returncode, "answered 503" in failed.stderr) == (2, True)
    endpoint.answer = lambda body: 200
    assert export().returncode == 0
    assert [body.get("chunk") for body in endpoint.accepted] == [1, 2, None]
    tries = [(headers["Idempotency-Key"], raw) for headers, raw in endpoint.tried[1:-1]]
    assert (len(tries), len(set(tries))) == (4, 1)


def test_a_dead_endpoint_loses_nothing_and_holds_no_other_up(tmp_path, endpoint, export):
    chat = f'[[push]]\nname = "chat"\nurl = "{endpoint.url}"\nevents = ["alerts"]'
    config = pushing(tmp_path, f"http://127.0.0.1:{free_port()}/s3cret", chat)
    add_run(config, 5)
    add_alerts(config, "a")
    failed = export()
    assert (failed.returncode, "2 stay in the outbox" in failed.stderr) == (2, True)
    assert "s3cret" not in failed.stderr
    assert [body["text"] for body in endpoint.accepted] == ["a/robot: &lt;!here&gt; too hot"]

    pushing(tmp_path, endpoint.url, chat)
    assert export().returncode == 0
    assert [b["event"] for b in endpoint.accepted[1:]] == ["alert", "run_readings", "run_finished"]


@pytest.mark.parametrize("status", [400, 500])
def test_an_event_that_always_fails_stays_and_lets_the_others_pass(
    tmp_path, endpoint, export, status
):
    add_alerts(pushing(tmp_path, endpoint.url), *"abcd")
    endpoint.answer = lambda body: 200 if body["alert_id"] == "d" else status
    assert [export().returncode for _ in range(4)] == [2] * 4
    endpoint.answer = lambda body: 200
    export()
    assert [body["alert_id"] for body in endpoint.accepted] == [*"dabc"]


def test_a_growing_alert_goes_once_and_a_corrected_run_again(
    tmp_path, endpoint, export, monkeypatch
):
    monkeypatch.setattr(ledger, "RECENT_KEYS", 2)
    config = pushing(tmp_path, endpoint.url)
    add_run(config, 3)
    add_alerts(config, "a", "b")
    export()
    delta(config, "gold.alerts").update({"count": "7"})
    delta(config, "silver.runs").update({"sha256": "'v2'"})
    export()
    assert [b.get("revision") for b in endpoint.accepted] == [None, None, "v1", "v1", "v2", "v2"]
    assert len({body["idempotency_key"] for body in endpoint.accepted}) == 6


def test_only_finished_runs_go_each_with_its_own_readings(tmp_path, endpoint, export):
    config = pushing(tmp_path, endpoint.url)
    add_run(config, 3)
    add_run(config, 4, start=10, finished=False, end_time=None)
    add_run(config, 5, start=20)
    export()
    assert [body.get("reading_count") for body in endpoint.accepted] == [None, 3, None, 5]


def test_since_and_assets_choose_what_goes(tmp_path, endpoint, export):
    config = pushing(tmp_path, endpoint.url, 'since = 2026-06-01T00:05:00Z\nassets = ["a"]')
    add_alerts(config, "old")
    add_alerts(config, "new", start_time=minute(5))
    add_alerts(config, "foreign", start_time=minute(5), asset="ab/robot")
    export()
    assert [body["alert_id"] for body in endpoint.accepted] == ["new"]


def test_a_push_killed_while_the_endpoint_hangs_is_sent_again(tmp_path, endpoint):
    add_run(pushing(tmp_path, endpoint.url), 3)
    released = threading.Event()
    endpoint.answer = lambda body: 200 if released.is_set() else released.wait() and 500
    with subprocess.Popen([*MILLPOND, "export", "--follow"], cwd=tmp_path) as process:
        try:
            wait_until(lambda: endpoint.tried, "the first request")
        finally:
            process.kill()
            released.set()
    with serving(tmp_path / "millpond.toml"):
        wait_until(lambda: len(endpoint.accepted) == 2, "the run")
    assert endpoint.tried[0][1] == endpoint.tried[1][1]
