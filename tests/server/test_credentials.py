"""Kubeconfigs, plugins and proxies, compared with kubectl by the user that the server authenticates."""

import asyncio
import base64
import json
import os
import pty
import select
import socket
import socketserver
import subprocess
import sys
import threading
from contextlib import suppress

import pytest
from yarl import URL

from tenantlane.client import kubeconfig
from tenantlane.client.connection_options import ConnectionOptions
from tenantlane.client.proxies import get_proxy_url
from tenantlane.client.transport import ApiError, Client, run_with_client
from tenantlane.cluster.resources import LEVELS
from tenantlane.errors import ToolError
from tests.support.cluster import OPERATOR_USER, start_cluster
from tests.support.manifests import make_lane, make_level
from tests.support.proxy import create_server_tls_context
from tests.support.proxy import start_proxy as run_proxy

REVIEW = {"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}
REVIEWS = "/apis/authentication.k8s.io/v1/selfsubjectreviews"
EXEC = "client.authentication.k8s.io/v1"
ROBOT = "system:serviceaccount:batch:robot"


@pytest.fixture(scope="module")
def certificates(tmp_path_factory):
    """Self-signed, so that their concatenation is the server's client CA bundle."""
    directory = tmp_path_factory.mktemp("certificates")
    for name in ("carol", "dave"):
        request = f"req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={name}/O=devs"
        command = ["openssl", *request.split(), "-keyout", f"{name}.key", "-out", f"{name}.crt"]
        subprocess.run(command, cwd=directory, check=True, capture_output=True)
    (directory / "ca.crt").write_text((directory / "carol.crt").read_text() + (directory / "dave.crt").read_text())
    return directory


@pytest.fixture(scope="module")
def module_cluster(certificates):
    with start_cluster(None, f"--client-ca-file={certificates / 'ca.crt'}", install=False) as cluster:
        cluster.robot_token = cluster.api.create_service_account("batch", "robot").token
        yield cluster


class KubeconfigDirectory:
    """A directory of kubeconfigs, distinct from the working directory."""

    def __init__(self, cluster, directory, monkeypatch):
        self.cluster, self.directory, self.setenv = cluster, directory, monkeypatch.setenv
        self.admin, self.robot = cluster.api.token, cluster.robot_token
        self.setenv("KUBECONFIG", str(directory / "config"))

    def write_config(self, user, cluster=(), file="config", **fields):
        """The server is always the sandbox. Without one, kubectl would use a default address."""
        defaults = {
            "server": f"https://127.0.0.1:{self.cluster.api.port}",
            "certificate-authority": str(self.cluster.api.ca_path),
        }
        config = {
            "current-context": "c",
            "clusters": [{"name": "k", "cluster": defaults | dict(cluster)}],
            "users": [{"name": "u", "user": user}],
            "contexts": [{"name": "c", "context": {"cluster": "k", "user": "u"}}],
        }
        return self.write_file(file, json.dumps(config | fields))

    def write_file(self, name, text):
        (path := self.directory / name).parent.mkdir(exist_ok=True)
        path.write_text(text)
        return path

    def write_plugin(self, status, script="", **settings):
        output = json.dumps({"apiVersion": EXEC, "kind": "ExecCredential", "status": status})
        self.write_file("output", output)
        self.write_file("bin/login", f"#!/bin/sh\ncd '{self.directory}'\n{script}\ncat output\n").chmod(0o755)
        return {"exec": {"apiVersion": EXEC, "command": "./bin/login", "interactiveMode": "IfAvailable"} | settings}

    def get_kubectl_user(self):
        command = [
            self.cluster.plane.binary_directory / "kubectl",
            f"--cache-dir={self.directory}",
            "auth",
            "whoami",
            "-ojson",
        ]
        result = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=False)
        return None if result.returncode else json.loads(result.stdout)["status"]["userInfo"]

    def get_username(self):
        """Also asserts that kubectl authenticates as the same user."""
        user_info = run_as_new_process(get_user_info)
        assert user_info == self.get_kubectl_user()
        return user_info["username"]

    def get_error_message(self):
        assert self.get_kubectl_user() is None
        with pytest.raises(ToolError) as caught:
            run_as_new_process(get_user_info)
        return str(caught.value)


def run_as_new_process(operation):
    kubeconfig._selections.clear()
    return run_with_client(ConnectionOptions(), operation)


async def get_user_info(client):
    """Uses a separate session, as kopf does."""
    await client.get("/version")
    async with (
        client.create_session() as session,
        session.post(client.credentials.server + REVIEWS, json=REVIEW) as response,
    ):
        return (await response.json())["status"]["userInfo"]


@pytest.fixture(autouse=True)
def _clear_network_environment(monkeypatch):
    for name in list(os.environ):
        if name.lower().endswith("_proxy") or name.startswith("KUBERNETES_"):
            monkeypatch.delenv(name)


@pytest.fixture
def home(module_cluster, tmp_path, monkeypatch):
    return KubeconfigDirectory(module_cluster, tmp_path, monkeypatch)


def read_base64(path):
    return base64.b64encode(path.read_bytes()).decode()


def test_a_readable_token_file_takes_precedence_over_a_token(home):
    home.write_config({"token": home.admin, "tokenFile": "token"})
    assert home.get_username() == "admin"
    home.write_file("token", home.robot + "\n")
    assert home.get_username() == ROBOT


def test_a_client_certificate_may_be_a_file_or_data(home, certificates):
    home.write_config(
        {"client-certificate": str(certificates / "carol.crt"), "client-key": str(certificates / "carol.key")}
    )
    assert home.get_username() == "carol"
    user = {
        f"client-{k}-data": read_base64(certificates / f"dave.{s}") for k, s in (("certificate", "crt"), ("key", "key"))
    }
    home.write_config(
        user, {"certificate-authority": "", "certificate-authority-data": read_base64(home.cluster.api.ca_path)}
    )
    assert home.get_username() == "dave"


def test_the_first_file_wins_and_empty_or_missing_files_are_skipped(home):
    home.write_file("sub/token", home.robot)
    first = home.write_file("sub/first", "users:\n- name: u\n  user: {tokenFile: token, token: null}\ncontexts: null\n")
    last = home.write_config({"token": home.admin}, file="last", **{"current-context": "another"})
    files = [
        home.write_file("empty", ""),
        home.directory / "missing",
        "",
        first,
        home.write_config({"token": home.admin}),
        last,
    ]
    home.setenv("KUBECONFIG", os.pathsep.join(map(str, files)))
    assert home.get_username() == ROBOT


def test_a_pod_with_no_kubeconfig_uses_its_service_account(home, monkeypatch):
    monkeypatch.setattr("tenantlane.client.kubeconfig._SERVICE_ACCOUNT_DIRECTORY", home.directory)
    home.write_file("token", home.robot)
    home.write_file("ca.crt", home.cluster.api.ca_path.read_text())
    home.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    home.setenv("KUBERNETES_SERVICE_PORT", str(home.cluster.api.port))
    assert run_as_new_process(get_user_info)["username"] == ROBOT


def test_every_impersonation_field_is_sent(home):
    extra = {"example.com/Reason": ["a", "b"]}
    home.write_config(
        {"token": home.admin, "as": "eve", "as-uid": "7", "as-groups": ["x", "y"], "as-user-extra": extra}
    )
    assert home.get_username() == "eve"
    home.write_config({"token": home.admin, "as": ROBOT})
    assert run_as_new_process(lambda client: asyncio.sleep(0, client.credentials.account)).name == "robot"


def test_an_unprivileged_context_cannot_write(home):
    initial_levels = home.cluster.api.get(LEVELS.path)["items"]
    result = home.cluster.run_cli(
        "contain", "batch/robot", kubeconfig=home.write_config({"token": home.admin, "as": "nobody"})
    )
    assert result.status == 2
    assert "nobody" in result.err
    assert home.cluster.api.get(LEVELS.path)["items"] == initial_levels


@pytest.mark.parametrize(
    ("user", "cluster", "expected_message"),
    [
        ({"as-groups": ["x"]}, {}, "need `as`"),
        ({"token": "t", "username": "u"}, {}, "only one of token and username"),
        ({"tokenFile": "missing"}, {}, "missing"),
        ({"client-certificate-data": "eA=="}, {}, "needs client-key"),
        ({"auth-provider": {"name": "gcp"}}, {}, "auth-provider gcp is not supported"),
        ({"auth-provider": {"name": "oidc"}}, {}, "refreshing it is not supported"),
        ({"exec": {"apiVersion": EXEC + "alpha1", "command": "true"}}, {}, "exec.apiVersion"),
        ({"token": "t"}, {"insecure-skip-tls-verify": True}, "only one of insecure-skip-tls-verify"),
        ({"token": "t"}, {"tls-server-name": "another.example"}, "another.example"),
        ({"token": "t"}, {"proxy-url": "ftp://127.0.0.1"}, "proxy-url must be"),
    ],
)
def test_a_kubeconfig_that_kubectl_rejects_is_rejected_with_its_cause(home, user, cluster, expected_message):
    home.write_config(user, cluster)
    assert expected_message in home.get_error_message()


def test_an_oidc_providers_current_token_is_used(home):
    config = {"id-token": home.robot, "client-id": "x", "idp-issuer-url": f"https://127.0.0.1:{home.cluster.api.port}"}
    home.write_config({"auth-provider": {"name": "oidc", "config": config}})
    assert home.get_username() == ROBOT


def test_a_plugin_path_is_relative_to_the_kubeconfig_and_its_input_equals_kubectls(home):
    script = 'set -f; echo [$KUBERNETES_EXEC_INFO, \\"$1 $TEAM\\"] >> exec_info.log'
    settings = {"provideClusterInfo": True, "args": ["a"], "env": [{"name": "TEAM", "value": "b"}]}
    extensions = [{"name": "client.authentication.k8s.io/exec", "extension": {"audience": "x"}}]
    home.write_config(home.write_plugin({"token": home.robot}, script, **settings), {"extensions": extensions})
    assert home.get_username() == ROBOT
    exec_info, kubectl_exec_info = map(json.loads, (home.directory / "exec_info.log").read_text().splitlines())
    assert exec_info == kubectl_exec_info
    assert exec_info[0]["spec"]["cluster"]["config"] == {"audience": "x"}


def test_a_token_takes_precedence_over_a_plugin(home):
    home.write_config({"token": home.admin} | home.write_plugin({}, "exit 1"))
    assert home.get_username() == "admin"


@pytest.mark.parametrize(
    ("script", "settings", "expected_message"),
    [
        ("exit 3", {}, "failed with exit status 3"),
        ("echo Welcome", {}, "did not print an ExecCredential"),
        ("", {"command": "./gone", "installHint": "Ask the platform team."}, "Ask the platform team."),
        ("", {"apiVersion": EXEC + "beta1"}, "returned apiVersion"),
        ("", {"interactiveMode": "Always"}, "no terminal"),
    ],
)
def test_a_failed_plugin_is_an_error_and_not_an_anonymous_request(home, script, settings, expected_message):
    home.write_config(home.write_plugin({"token": home.robot}, script, **settings))
    assert expected_message in home.get_error_message()


def test_a_plugin_prompts_once_and_reads_from_the_terminal(home):
    home.write_config(
        home.write_plugin({"token": home.admin}, 'echo "Code?" >&2; read code; [ "$code" = 42 ] || exit 1')
    )
    pty_master, terminal = pty.openpty()
    command = [sys.executable, "-m", "tenantlane", "explain", "--as", "eve", "get", "csr"]  # it connects twice
    with subprocess.Popen(command, stdin=terminal, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stderr.readline() == b"Code?\n"
        os.write(pty_master, b"42\n")
        out, err = process.communicate(timeout=60)
    os.close(pty_master)
    os.close(terminal)
    assert (b"global-default" in out, err) == (True, b"")


def test_a_plugin_does_not_consume_piped_stdin(home):
    config = home.write_config(home.write_plugin({"token": home.admin}, "cat > /dev/null"))
    piped = b"{apiVersion: tenantlane.io/v1alpha1, kind: GuardrailPolicy, metadata: {name: cluster}, spec: {}}"
    assert "Checked 1 object" in home.cluster.run_cli("lint", "-", "--live", kubeconfig=config, stdin=piped).out


def test_an_open_session_uses_a_plugins_renewed_certificate(home, certificates):
    def issue_certificate(name, expires):
        pair = {"clientCertificateData": f"{name}.crt", "clientKeyData": f"{name}.key"}
        return home.write_plugin(
            {k: (certificates / v).read_text() for k, v in pair.items()} | {"expirationTimestamp": expires}
        )

    async def get_renewed_username(client):
        issue_certificate("dave", "2100-01-01T00:00:00Z")
        async with (
            client.create_session() as session,
            session.post(client.credentials.server + REVIEWS, json=REVIEW) as r,
        ):
            return (await r.json())["status"]["userInfo"]["username"]

    home.write_config(issue_certificate("carol", "2000-01-01T00:00:00Z"))
    assert home.get_username() == "carol"
    assert run_as_new_process(get_renewed_username) == "dave"


def test_reloading_credentials_keeps_connections_unless_the_certificate_changes(home, certificates, monkeypatch):
    monkeypatch.setattr("tenantlane.client.credentials._RELOAD_INTERVAL_SECONDS", 0)

    def write_token(text):
        home.write_file("token", text)

    def write_certificate(name):
        home.write_config({"client-certificate": "my.crt", "client-key": "my.key"})
        for suffix in ("crt", "key"):
            home.write_file(f"my.{suffix}", (certificates / f"{name}.{suffix}").read_text())

    async def record_users_and_ports(client):
        async def record_port(request, send):
            response = await send(request)
            ports.append(response._protocol.transport.get_extra_info("sockname")[1])
            return response

        async with client.create_session(record_port) as session:
            for change, value in steps:
                change(value)
                await asyncio.sleep(1.05)
                async with session.post(client.credentials.server + REVIEWS, json=REVIEW) as response:
                    users.append((await response.json())["status"]["userInfo"]["username"])

    steps = [
        (write_token, home.admin),
        (write_token, home.robot),
        *((write_certificate, name) for name in ("carol", "carol", "dave")),
    ]
    users, ports = [], []
    home.write_config({"tokenFile": "token"})
    write_token(home.admin)
    run_as_new_process(record_users_and_ports)
    assert users == ["admin", ROBOT, "carol", "carol", "dave"]
    assert [ports.index(port) for port in ports] == [0, 0, 2, 2, 4]


def write_two_contexts(home, port, current_context, token):
    """Context `other` reaches the sandbox through the proxy on `port`, and stands for another cluster."""
    config = json.loads(home.write_config({"token": token}).read_text())
    other_cluster = config["clusters"][0]["cluster"] | {"server": f"https://127.0.0.1:{port}"}
    config["clusters"].append({"name": "other", "cluster": other_cluster})
    config["users"].append({"name": "other", "user": {"token": home.admin}})
    config["contexts"].append({"name": "other", "context": {"cluster": "other", "user": "other"}})
    home.write_file("config", json.dumps(config | {"current-context": current_context}))


@pytest.mark.parametrize("trigger", ["interval", "401"])
def test_a_new_current_context_changes_neither_cluster_nor_user_but_the_token_is_renewed(home, monkeypatch, trigger):
    if trigger == "interval":
        monkeypatch.setattr("tenantlane.client.credentials._RELOAD_INTERVAL_SECONDS", 0)

    async def switch_context(client):
        write_two_contexts(home, proxy.port, "other", home.robot)
        async with Client(ConnectionOptions()) as later_client:
            return [(await get_user_info(each))["username"] for each in (client, later_client)]

    with run_proxy(home.cluster) as proxy:
        write_two_contexts(home, proxy.port, "c", home.admin if trigger == "interval" else "expired")
        assert run_as_new_process(switch_context) == [ROBOT, ROBOT]
        assert proxy.requests == []
        assert home.get_username() == "admin"
        assert proxy.requests


@pytest.mark.parametrize("change", ["server", "impersonation", "deletion"])
def test_a_rewritten_kubeconfig_does_not_replace_the_server_or_the_user(home, monkeypatch, change):
    monkeypatch.setattr("tenantlane.client.credentials._RELOAD_INTERVAL_SECONDS", 0)

    async def rewrite_and_create_level(client):
        if change == "server":
            home.write_config({"token": home.admin}, {"server": f"https://127.0.0.1:{proxy.port}"})
        elif change == "impersonation":
            home.write_config({"token": home.admin})
        else:
            path.unlink()
        await client.write("POST", LEVELS.path, make_level("forbidden"))

    path = home.write_config({"token": home.admin, "as": ROBOT} if change == "impersonation" else {"token": home.robot})
    with run_proxy(home.cluster) as proxy, pytest.raises(ApiError, match=f'User "{ROBOT}" cannot create'):
        run_as_new_process(rewrite_and_create_level)
    assert proxy.requests == []


class Tunnel(socketserver.BaseRequestHandler):
    """HTTP CONNECT, over TLS or not, and SOCKS5, with a password. It connects to the sandbox, whatever the target."""

    def handle(self):
        client = self.request
        if client.recv(1, socket.MSG_PEEK) == b"\x16":
            client = self.server.tls.wrap_socket(client, server_side=True)
        if (greeting := client.recv(4096))[:1] == b"\5":
            client.sendall(b"\5\2")
            allowed = client.recv(4096) == b"\1\2me\6secret"
            client.sendall(b"\1\0" if allowed else b"\1\1")
            request, reply = client.recv(4096), b"\5\0\0\1" + bytes(6)
        else:
            allowed = base64.b64encode(b"me:secret") in greeting
            request, reply = greeting, b"HTTP/1.1 200 OK\r\n\r\n"
            client.sendall(b"" if allowed else b"HTTP/1.1 407 Proxy Authentication Required\r\n\r\n")
        if allowed:
            self.server.requests.append(request)
            with socket.create_connection(("127.0.0.1", self.server.upstream)) as upstream:
                client.sendall(reply)
                relay_bytes({client: upstream, upstream: client})
        client.close()


def relay_bytes(peers):
    with suppress(OSError):
        while data := (source := select.select(list(peers), [], [])[0][0]).recv(65536):
            peers[source].sendall(data)


@pytest.fixture
def tunnel(home):
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Tunnel) as server:
        server.requests, server.upstream, server.tls = (
            [],
            home.cluster.api.port,
            create_server_tls_context(home.cluster.plane),
        )
        server.address = f"me:secret@127.0.0.1:{server.server_address[1]}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("scheme", ["http", "https", "socks5"])
def test_a_proxy_url_carries_every_connection_and_its_password_is_never_shown(home, tunnel, scheme):
    cluster = {"server": f"https://0.0.0.0:{tunnel.upstream}", "tls-server-name": "kubernetes"}
    home.write_config({"token": home.admin, "as": "eve"}, cluster | {"proxy-url": f"{scheme}://{tunnel.address}"})
    assert home.get_username() == "eve"
    assert len(tunnel.requests) >= 3
    home.write_config({"token": home.admin}, {"proxy-url": f"{scheme}://{tunnel.address.replace('secret', 'sesame')}"})
    message = home.get_error_message()
    assert "through the proxy" in message
    assert "sesame" not in message


@pytest.mark.parametrize(
    ("host", "variables", "proxied"),
    [
        ("0.0.0.0", {"HTTPS_PROXY": "http://{}"}, True),
        ("0.0.0.0", {"https_proxy": "{}", "NO_PROXY": "10.0.0.0/8,example.com"}, True),
        ("0.0.0.0", {"HTTPS_PROXY": "socks5://{}"}, True),
        ("0.0.0.0", {"HTTP_PROXY": "http://{}", "ALL_PROXY": "http://{}"}, False),
        ("0.0.0.0", {"HTTPS_PROXY": "http://{}", "no_proxy": "example.com, 0.0.0.0/8"}, False),
        ("127.0.0.1", {"HTTPS_PROXY": "http://{}"}, False),
    ],
)
def test_the_proxy_variables_apply_as_in_kubectl(home, tunnel, host, variables, proxied):
    """0.0.0.0 reaches the sandbox too, and Go does not count it as loopback."""
    home.write_config(
        {"token": home.admin}, {"server": f"https://{host}:{tunnel.upstream}", "tls-server-name": "kubernetes"}
    )
    for name, value in variables.items():
        home.setenv(name, value.format(tunnel.address))
    assert home.get_kubectl_user()["username"] == "admin"
    kubectl_count = len(tunnel.requests)
    assert run_as_new_process(get_user_info)["username"] == "admin"
    assert (kubectl_count > 0, len(tunnel.requests) > kubectl_count) == (proxied, proxied)


@pytest.mark.parametrize(
    ("entry", "direct"),
    [("*", "a b c"), ("example.com", "a b"), (".example.com", "b"), ("*.EXAMPLE.com", "b"), ("example.com:6443", "b")],
)
def test_no_proxy_names_a_domain_or_only_its_subdomains(monkeypatch, entry, direct):
    servers = {"a": "https://example.com", "b": "https://api.example.com:6443", "c": "https://badexample.com"}
    monkeypatch.setenv("HTTPS_PROXY", "proxy.example:3128")
    monkeypatch.setenv("NO_PROXY", entry)
    assert [name for name, url in servers.items() if not get_proxy_url(URL(url), None)] == direct.split()


def test_the_operator_watches_and_writes_through_the_proxy_as_the_impersonated_account(home, tunnel):
    cluster = home.cluster
    cluster.plane.install_crds()
    cluster.install_rbac()
    route = {
        "server": f"https://0.0.0.0:{tunnel.upstream}",
        "tls-server-name": "kubernetes",
        "proxy-url": f"socks5://{tunnel.address}",
    }
    cluster.start_operator(kubeconfig=home.write_config({"token": home.admin, "as": OPERATOR_USER}, route))
    try:
        cluster.apply(make_lane("a"))
        cluster.wait_for_reason("a")
    finally:
        cluster.reset()
    events = map(json.loads, cluster.audit_log.read_text().split("\n")[:-1])
    operator_events = [
        e for e in events if e.get("userAgent", "").startswith("tenantlane") and "flowschemas" in e["requestURI"]
    ]
    assert {e["impersonatedUser"]["username"] for e in operator_events if e["stage"] == "ResponseComplete"} == {
        OPERATOR_USER
    }
    assert len(tunnel.requests) > 4  # a connection for each watch
