import html
import re

import pytest

from millpond.core.errors import ConfigError
from millpond.serving import pages
from millpond.serving.app import create_app
from tests.support.lakes import configure
from tests.support.served import client, minute, part, tag, write

LOGIN = '[[serve.credentials]]\nname = "ops"\npassword = "hunter2"\n'
AACHEN = ("aachen", "one")
DAY = "from=2026-06-01T00:00:00Z&to=2026-06-02T00:00:00Z"


def urls(site):
    """Return a URL of every route, asking for one site's data."""
    town = site.partition("/")[2]
    cycle = f"asset={site}/hpdc1&start=2026-06-01T00:07:00Z"
    shared = [f"signals?asset={site}/mill", f"cycles?asset={site}/hpdc1", f"alerts?asset={site}"]
    shared += [f"parts?q={town}", "findings", "forecasts", "signals", "cycles", "alerts", "parts"]
    api = [*shared, "assets", "overview", f"overview?asset={site}", "health", f"images/{town}"]
    api += [f"readings?asset={site}/mill&tag=signal_0", f"cycles/matrices?{cycle}"]
    api += [f"trace?part={town}-0000007", f"trace?part={town}-LOT0&direction=forward"]
    api += [f"{site}/eol/uniqueProductsWithTags?{DAY}", f"findings/{town}/parts"]
    pages = [*shared, "", f"?asset={site}", f"cycle?{cycle}", f"parts/{town}-0000007"]
    pages += [f"parts/{town}-LOT0?direction=forward", f"findings/{town}", "docs"]
    pages += [f"findings/{town}/report", "static/millpond.css", "openapi.json"]
    api += [f"{path}{'&' if '?' in path else '?'}format=csv" for path in api]
    return [*(f"/api/v1/{path}" for path in api), *(f"/{path}" for path in pages)]


def test_the_list_of_urls_covers_every_route(plant, web):
    templates = [*create_app(plant).openapi()["paths"]]
    for module in (pages.plant, pages.signals, pages.cycles, pages.parts, pages.results):
        templates += [route.path for route in module.router.routes]
    paths = [url.partition("?")[0] for url in urls("acme/lyon")]
    for template in templates:
        assert any(re.fullmatch(re.sub("{.*?}", "[^/]+", template), p) for p in paths), template
    assert [url for url in urls("acme/lyon") if web.get(url).status_code != 200] == []


def test_every_route_needs_the_login(web):
    for url in urls("acme/lyon"):
        for login in (None, ("all", "one"), ("all", "")):
            assert web.get(url, auth=login).status_code == 401
    for header in ("Basic", "Basic !!!a", "Bearer x"):
        assert web.get("/", auth=None, headers={"Authorization": header}).status_code == 401


def test_a_limited_login_sees_its_own_site_and_no_word_of_another(web):
    for url in urls("acme/aachen"):
        answer = web.get(url, auth=AACHEN)
        assert answer.status_code == (404 if url.endswith("report") else 200), url
        assert not re.search("lyon|oslo|globex", answer.text), url
    assert len(web.get("/api/v1/parts?limit=999", auth=AACHEN).json()["items"]) == 60 * 4 + 1


@pytest.mark.parametrize(("login", "site"), [(AACHEN, "acme/lyon"), (("acm", "two"), "acme/lyon")])
def test_another_sites_data_is_answered_as_if_it_did_not_exist(web, login, site):
    for url in urls(site):
        real, invented = (web.get(u, auth=login) for u in (url, url.replace("lyon", "nyol")))
        assert real.status_code == invented.status_code < 500, url
        assert ageless(real.text) == ageless(invented.text).replace("nyol", "lyon"), url


def ageless(text):
    return re.sub(r"[\d,]+ days ago", "", html.unescape(text))


def test_a_trace_and_a_finding_stop_at_the_edge_of_a_login(tmp_path):
    config = configure(tmp_path, LOGIN + 'assets = ["a/b"]')
    foreign = {"asset": "a/secret/c", "product": "secret"}
    write(
        config, "silver.parts", [part("p"), part("secret1", **foreign), part("secret2", **foreign)]
    )
    links = [{"child_uid": "p", "parent_uid": "secret1", "asset": "a/b/c"}]
    links += [{"child_uid": "secret2", "parent_uid": "p", "asset": "a/secret/c"}]
    write(config, "silver.part_links", links)
    write(config, "silver.part_tags", [tag("secret1", "secret", 1.0) | {"asset": "a/secret/c"}])
    finding = {"finding_id": "f", "asset": "a/b/c", "rule": "secret", "message": "secret"}
    write(config, "gold.causes", [finding | {"cause_asset": "a/secret/c"}])
    write(config, "gold.alerts", [finding | {"alert_id": "x", "start_time": minute(0)}])
    with client(config, auth=("ops", "hunter2")) as web:
        for url in (
            *("/parts/P", "/parts/P?direction=forward", "/api/v1/trace?part=P", "/alerts", "/"),
            *(f"/api/v1/a/b/c/uniqueProductsWithTags?{DAY}", "/findings", "/api/v1/alerts"),
        ):
            assert "secret" not in web.get(url).raise_for_status().text.lower(), url


@pytest.mark.parametrize(
    ("settings", "accepted", "refused"),
    [
        ("", ["localhost", "LOCALHOST:80", "127.0.0.1:9", "[::1]:8000"], ["shop.example"]),
        ("", [], ["localhost.example", "127.0.0.1.example", "a@localhost", "localhost:x", ""]),
        ('names = ["Mill.example"]\n' + LOGIN, ["mill.example:443"], ["shop.example"]),
        ('host = "0.0.0.0"\n' + LOGIN, ["shop.example"], ["a/b"]),
        ('host = "0.0.0.0"\nnames = ["mill.example"]\n' + LOGIN, ["mill.example"], ["x.example"]),
    ],
)
def test_the_host_header_is_checked(tmp_path, settings, accepted, refused):
    # The test's server is on loopback, whatever `host` says.
    with client(configure(tmp_path, f"[serve]\n{settings}"), auth=("ops", "hunter2")) as web:
        statuses = [web.get("/docs", headers={"Host": h}).status_code for h in accepted + refused]
    assert statuses == [200] * len(accepted) + [400] * len(refused)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ('[serve]\nhost = "0.0.0.0"', "Add [[serve.credentials]]"),
        ('[serve]\nhost = ""', "Add [[serve.credentials]]"),
        ('[serve]\nnames = ["mill.example"]', "Add [[serve.credentials]]"),
        (LOGIN + "assets = []", "at least 1"),
        (LOGIN + LOGIN, "same name"),
        (LOGIN.replace("hunter2", ""), "it is empty"),
        ('[[push]]\nname = "a"\nurl = "hunter2"', "http://"),
    ],
)
def test_an_unsafe_config_is_refused(tmp_path, settings, words):
    with pytest.raises(ConfigError, match=re.escape(words)) as refusal:
        configure(tmp_path, settings)
    assert "hunter2" not in str(refusal.value)


def test_the_command_refuses_another_address_without_credentials(tmp_path, millpond, monkeypatch):
    monkeypatch.setattr("millpond.cli.serve._listen", lambda *_: pytest.fail("it would listen"))
    configure(tmp_path)
    result = millpond("serve", "--host", "0.0.0.0", "--config", tmp_path / "millpond.toml")
    assert (result.returncode, "[[serve.credentials]]" in result.stderr) == (2, True)


def test_a_port_in_use_is_named(tmp_path, millpond, blank):
    port = blank[1].base_url.port
    result = millpond("serve", "--port", port, "--config", tmp_path / "millpond.toml")
    assert (result.returncode, "Choose another --port" in result.stderr) == (2, True)
