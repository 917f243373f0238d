"""TLS on both ports and to a backend, under a private authority that OpenSSL makes."""

import json
import os
import signal
import socket
import ssl
import subprocess
import urllib.error
import urllib.request
from pathlib import Path

import pytest
from servers import MODEL, TOKENWEIR, Server, Servers, fetch, free_address, program, wait_for

CHAT = {"model": MODEL, "messages": [{"role": "user", "content": "hi"}], "max_tokens": 5, "stream": True}


def issue(folder: Path, name: str, by: str | None = None, host: str = "localhost") -> None:
    command = [program("openssl"), "req", "-x509", "-nodes", "-days", "1", "-subj", f"/CN={name}"]
    command += ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]
    command += ["-keyout", f"{name}.key", "-out", f"{name}.pem"]
    if by:
        command += ["-CA", f"{by}.pem", "-CAkey", f"{by}.key", "-addext", f"subjectAltName=DNS:{host}"]
        command += ["-addext", "basicConstraints=CA:FALSE"]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)


def by_name(address: str) -> str:
    return "https://" + address.replace("127.0.0.1", "localhost")


def behind_tls(servers: Servers, engine: Server, name: str) -> str:
    """HAProxy ends TLS for the engine, with the certificate of this name."""
    address, folder = free_address(), servers.folder
    (folder / f"{name}.both").write_text(
        "".join((folder / f"{name}.{kind}").read_text() for kind in ("pem", "key"))
    )
    upstream = engine.url.removeprefix("http://")
    (folder / f"{name}.cfg").write_text(
        f"listen tls\nbind {address} ssl crt {name}.both\nserver e {upstream}\n"
    )
    servers.start([program("haproxy"), "-db", "-n", "100", "-f", f"{name}.cfg"], address, "tcp:")
    return by_name(address)


def serve(servers: Servers, config: str) -> tuple[Server, str]:
    address, admin = free_address(), free_address()
    (servers.folder / "weir.toml").write_text(config)
    command = [TOKENWEIR, "serve", "--config", "weir.toml", "--listen", address, "--admin", admin]
    return servers.start(command, address, "tcp:"), admin


def test_every_hop_is_encrypted_and_a_certificate_is_renewed_in_place(servers: Servers) -> None:
    folder = servers.folder
    issue(folder, "ca")
    for name in ("engine", "weir", "renewed"):
        issue(folder, name, by="ca")
    backend = behind_tls(servers, servers.sim_engine(), "engine")
    tls = 'tls = { cert = "weir.pem", key = "weir.key", ca = "ca.pem" }'
    gateway, admin = serve(servers, f'{tls}\nbackends = [{{ url = "{backend}" }}]')
    trust = ssl.create_default_context(cafile=folder / "ca.pem")
    trust.verify_flags &= ~ssl.VERIFY_X509_STRICT
    url = by_name(gateway.url.removeprefix("http://")) + "/v1/chat/completions"
    wait_for("readiness", lambda: urllib.request.urlopen(f"{by_name(admin)}/readyz", context=trust))

    for version, flag in [("1.1", "--http1.1"), ("2", "--http2"), ("1.1", "--http1.1")]:
        command = [program("curl"), "-sS", flag, "--cacert", "ca.pem", "-w", "%{http_version}", url]
        done = subprocess.run(
            [*command, "--json", json.dumps(CHAT)], cwd=folder, capture_output=True, text=True
        )
        assert done.stdout.endswith(f"data: [DONE]\n\n{version}"), done.stderr
    with pytest.raises(urllib.error.HTTPError) as plain:
        fetch(f"{gateway.url}/v1/models")
    assert json.load(plain.value)["error"]["code"] == "tls_required"

    def report(**variables: str) -> subprocess.CompletedProcess[str]:
        command = [TOKENWEIR, "report", "--json", "--admin", by_name(admin)]
        return subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)

    assert "SSL_CERT_FILE" in report().stderr
    wait_for(
        "the records",
        lambda: json.loads(report(SSL_CERT_FILE=str(folder / "ca.pem")).stdout)["requests"] == 3,
    )

    def subject() -> str:
        with trust.wrap_socket(
            socket.create_connection(gateway.address), server_hostname="localhost"
        ) as secured:
            return str((secured.getpeercert() or {})["subject"])

    (folder / "renewed.pem").rename(folder / "weir.pem")
    gateway.process.send_signal(signal.SIGHUP)
    wait_for("the half-made renewal to fail", lambda: "does not go with tls.cert" in gateway.log.read_text())
    assert "weir" in subject()
    (folder / "renewed.key").rename(folder / "weir.key")
    gateway.process.send_signal(signal.SIGHUP)
    wait_for("the new certificate", lambda: "renewed" in subject())


@pytest.mark.parametrize(("by", "host"), [("stranger", "localhost"), ("ca", "elsewhere")])
def test_a_backend_with_the_wrong_certificate_is_sent_nothing(servers: Servers, by: str, host: str) -> None:
    for authority in ("ca", "stranger"):
        issue(servers.folder, authority)
    issue(servers.folder, "engine", by, host)
    backend = behind_tls(servers, servers.sim_engine(), "engine")
    gateway, admin = serve(servers, f'tls.ca = "ca.pem"\nbackends = [{{ url = "{backend}" }}]')
    engines = f"http://{admin}/api/v1/engines"
    assert "certificate" in wait_for(
        "a check", lambda: json.loads(fetch(engines))["engines"][0]["health_error"]
    )
    with pytest.raises(urllib.error.HTTPError, match=r"50[23]"):
        fetch(f"{gateway.url}/v1/chat/completions", CHAT)


def test_an_authoritys_certificate_on_a_port_is_answered_with_the_cure(servers: Servers) -> None:
    issue(servers.folder, "self")
    tls = 'tls = { cert = "self.pem", key = "self.key" }'
    _, admin = serve(servers, f'{tls}\nbackends = [{{ url = "{servers.sim_engine().url}" }}]')
    trusting = {**os.environ, "SSL_CERT_FILE": str(servers.folder / "self.pem")}
    command = [TOKENWEIR, "report", "--admin", by_name(admin)]
    assert "CA:FALSE" in subprocess.run(command, env=trusting, capture_output=True, text=True).stderr
