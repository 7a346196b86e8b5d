import os
import stat

import pytest
from asyncua import ua
from asyncua.common.connection import SecureConnection
from asyncua.crypto.permission_rules import User, UserRole
from asyncua.crypto.truststore import TrustStore
from asyncua.crypto.validator import CertificateValidator, CertificateValidatorOptions
from asyncua.server.user_managers import CertificateUserManager

from tests.support.certificates import Authority
from tests.support.collector import Collector, opcua_section
from tests.support.machine import wait_until
from tests.support.network import Proxy
from tests.support.opcua import CounterServer

PASSWORD = "ua-s3cret"
LOGIN = 'username = "edge"\npassword = "${OPCUA_PASSWORD}"'
ENVIRONMENT = {**os.environ, "OPCUA_PASSWORD": PASSWORD}


class OneUser:
    def get_user(self, iserver, username=None, password=None, certificate=None, **_):
        return User(UserRole.User) if (username, password) == ("edge", PASSWORD) else None


def secured(files, users):
    async def prepare(server):
        await server.set_application_uri("urn:plant:server")
        await server.load_certificate(files[0])
        await server.load_private_key(files[1])
        policies = ua.SecurityPolicyType
        server.set_security_policy(
            [policies.Basic256Sha256_SignAndEncrypt, policies.Basic256Sha256_Sign]
        )
        server.iserver.set_user_manager(users)

    return prepare


@pytest.fixture(scope="module")
def authority(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("authority"))


@pytest.fixture(scope="module")
def server(authority):
    with CounterServer(1, prepare=secured(authority.issue("plc"), OneUser())) as server:
        yield server


def trust(folder, file):
    trusted = folder / "collector" / "pki" / "trusted"
    trusted.mkdir(parents=True, exist_ok=True)
    (trusted / file.name).write_bytes(file.read_bytes())


def test_by_default_nothing_flows_until_each_side_trusts_the_other(server, tmp_path):
    pki, accepted = tmp_path / "collector" / "pki", TrustStore([tmp_path], [])
    validator = CertificateValidator(CertificateValidatorOptions.TRUSTED, accepted)
    server.server.set_certificate_validator(validator)
    section = opcua_section(server.url, server.nodes, LOGIN).replace('security = "none"', "")
    with Collector(tmp_path, section, env=ENVIRONMENT) as collector:
        collector.wait_for_log("the server's certificate is not trusted")
        (rejected,) = (pki / "rejected").iterdir()
        assert f"move {rejected} to {pki / 'trusted'}" in collector.log
        rejected.rename(pki / "trusted" / rejected.name)
        collector.wait_for_log(f"Put {pki / 'client.der'} on its trust list")
        assert collector.landed().rows == []
        (tmp_path / "client.der").write_bytes((pki / "client.der").read_bytes())
        server.run(accepted.load())
        collector.wait_for_count(server.count, 1)

        (subscription,) = server.subscriptions
        channel = subscription.pub_request_callback.__self__._connection
        assert channel.security_policy.Mode == ua.MessageSecurityMode.SignAndEncrypt
        collector.stop()
    server.server.set_certificate_validator(None)
    assert stat.S_IMODE((pki / "client.pem").stat().st_mode) == 0o600
    assert not any(PASSWORD.encode() in file.read_bytes() for file in tmp_path.rglob("*.*"))


def test_a_subscription_moves_to_a_new_session_when_the_old_one_is_gone(
    server, authority, tmp_path
):
    trust(tmp_path, authority.file)
    first = server.count
    with Proxy(server.port) as proxy:
        section = opcua_section(proxy.url, server.nodes, LOGIN, security="sign")
        with Collector(tmp_path, section, env=ENVIRONMENT) as collector:
            collector.wait_for_count(first, 1)
            (subscription,) = server.subscriptions
            session = subscription.pub_request_callback.__self__.session
            proxy.cut()
            server.step(5)
            server.run(session.close_session(False))
            proxy.mend()
            server.step()
            collector.wait_for_count(server.count, 1)
            assert server.subscriptions == [subscription]
            assert subscription.session_id != session.session_id
            collector.stop()
    assert collector.landed().numbers["c0"] == list(range(first, server.count + 1))
    assert collector.landed().gaps == []


def test_each_refusal_says_what_to_change_and_shows_no_password(server, authority, tmp_path):
    trust(tmp_path, authority.file)
    elsewhere = secured(authority.issue("other", address="127.0.0.2"), OneUser())
    with CounterServer(1, prepare=elsewhere) as misnamed, CounterServer(1) as unsecured:
        sections = [
            opcua_section(
                server.url,
                server.nodes,
                'username = "edge"\npassword = "wr0ng"',
                asset="a",
                security="encrypt",
            ),
            opcua_section(server.url, server.nodes, LOGIN, asset="b"),
            opcua_section(misnamed.url, server.nodes, LOGIN, asset="c", security="encrypt"),
            opcua_section(unsecured.url, server.nodes, LOGIN, asset="d", security="encrypt"),
        ]
        with Collector(tmp_path, "".join(sections), env=ENVIRONMENT) as collector:
            collector.wait_for_log("Trying again", times=4)
    lines = sorted(line.partition("WARNING ")[2] for line in collector.log.splitlines()[1:5])
    assert "refuses the login" in lines[0]
    assert 'offers no security = "none". Set it to "encrypt"' in lines[1]
    assert "certificate is not trusted" in lines[2]
    assert 'or set security = "none"' in lines[3]
    assert "wr0ng" not in collector.log and collector.landed().rows == []


def test_trust_and_revocation_files_count_under_their_usual_names(
    millpond, server, authority, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OPCUA_PASSWORD", PASSWORD)
    pki = tmp_path / "collector" / "pki"

    def probe():
        return millpond("probe", server.url, "--username", "edge", "--seconds", 0)

    assert "not trusted" in probe().stderr
    (pki / "trusted" / "Plant CA.CRT").write_text("not a certificate")
    assert "Plant CA.CRT is no certificate" in probe().stderr
    (pki / "trusted" / "Plant CA.CRT").write_bytes(authority.file.read_bytes())
    (pki / "revoked" / "ca.crl").write_bytes(authority.revoke(authority.issue("retired")[0]))
    assert probe().returncode == 0
    assert "give probe --username" in millpond("probe", server.url).stderr
    (pki / "revoked" / "ca.crl").write_bytes(authority.revoke(authority.file.with_name("plc.pem")))
    assert "certificate is revoked" in probe().stderr


def test_a_certificate_logs_in_and_the_channel_is_renewed_without_a_break(
    authority, tmp_path, monkeypatch
):
    users, (certificate, key) = CertificateUserManager(), authority.issue("operator")
    open_channel, openings = SecureConnection.open, []

    def open_briefly(connection, params, server):
        openings.append(params.RequestType)
        params.RequestedLifetime = 1000
        return open_channel(connection, params, server)

    monkeypatch.setattr(SecureConnection, "open", open_briefly)
    trust(tmp_path, authority.file)
    with CounterServer(1, prepare=secured(authority.issue("plc2"), users)) as server:
        server.run(users.add_user(certificate, "operator"))
        login = f'certificate = "{certificate}"\nprivate_key = "{key}"'
        section = opcua_section(server.url, server.nodes, login, security="encrypt")
        with Collector(tmp_path, section) as collector:
            collector.wait_for_count(0, 1)
            server.resume()
            wait_until(lambda: openings.count(ua.SecurityTokenRequestType.Renew) >= 2, "renewals")
            collector.wait_for_count(server.pause(), 1)
    assert collector.landed().numbers["c0"] == list(range(server.count + 1))
