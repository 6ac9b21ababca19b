"""The server URL, TLS context and authentication headers that kubectl would use. Mirrors client-go/transport."""

import base64
import os
import ssl
import time
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from urllib.parse import quote

import orjson
from yarl import URL

from tenantlane.apf.identity import parse_user_name
from tenantlane.apf.meta import Json
from tenantlane.apf.objects import Subject
from tenantlane.client.connection_options import ConnectionOptions
from tenantlane.client.exec_plugin import ExecCredential, get_exec_credential
from tenantlane.client.kubeconfig import AuthProvider, Cluster, User, get_cluster_and_user
from tenantlane.client.proxies import get_proxy_url
from tenantlane.errors import ToolError

_RELOAD_INTERVAL_SECONDS = 300.0


@dataclass(frozen=True)
class Credentials:
    server: str
    headers: list[tuple[str, str]] = field(repr=False)
    tls: ssl.SSLContext
    tls_sources: tuple[object, ...] = field(repr=False)
    server_name: str | None
    proxy: URL | None = field(repr=False)
    account: Subject | None
    """The client's ServiceAccount, if the impersonated user or the token's subject is one."""
    expires_at: float
    """The Unix time at which to reload the credentials."""


async def load_credentials(
    options: ConnectionOptions, previous: Credentials | None = None, *, rejected: bool = False
) -> Credentials:
    """Reread the credential files. An exec plugin runs again only if its credential has expired or was `rejected`.

    Pooled connections belong to a TLS context, so that of `previous` is reused while its inputs are unchanged.
    """
    try:
        cluster, user = get_cluster_and_user(options)
        address = (options.server or cluster.server).rstrip("/")
        server = address if "://" in address else f"http://{address}"
        proxy = get_proxy_url(URL(server), cluster.proxy_url)
        secrets = user if server.startswith("https://") else User()  # never send a secret in plaintext
        credential = ExecCredential(token=_get_token(secrets))
        if secrets.exec and not (credential.token or user.username or user.client_key or user.client_key_data):
            credential = await get_exec_credential(secrets.exec, cluster, force_refresh=rejected)
        server_name = options.tls_name or cluster.tls_server_name
        key_pair = _read_key_pair(secrets, credential)
        sources = (server_name, cluster.insecure_skip_tls_verify, cluster.read_ca_bundle(), *key_pair)
        if previous and previous.tls_sources == sources:
            tls = previous.tls
        else:
            tls = _create_tls_context(cluster, server_name)
            _load_certificate(tls, secrets, credential)
    except (OSError, ValueError) as error:
        raise ToolError(f"cannot use the cluster's address, certificates or token: {error}") from error
    headers = list(_get_impersonation_headers(user))
    if credential.token:
        headers.append(("Authorization", f"Bearer {credential.token}"))
    elif secrets.username:
        headers.append(
            ("Authorization", f"Basic {base64.b64encode(f'{user.username}:{user.password}'.encode()).decode()}")
        )
    if cluster.disable_compression:
        headers.append(("Accept-Encoding", "identity"))
    subject = parse_user_name(user.as_user or str(_parse_jwt_claims(credential.token).get("sub")))
    expires_at = min(credential.expires_at, time.time() + _RELOAD_INTERVAL_SECONDS)
    account = subject if subject.namespace else None
    return Credentials(server, headers, tls, sources, server_name, proxy, account, expires_at)


def _get_token(user: User) -> str | None:
    """`tokenFile`, which may be rotated, takes precedence over `token` while it is readable."""
    if user.token_file and (os.access(user.token_file, os.R_OK) or not user.token):
        return Path(user.token_file).read_text().strip() or user.token
    return user.token or (_get_provider_token(user.auth_provider) if user.auth_provider else None)


def _get_provider_token(provider: AuthProvider) -> str:
    if provider.name != "oidc":
        raise ToolError(f"the kubeconfig's auth-provider {provider.name} is not supported: use an exec plugin")
    token = provider.config.get("id-token", "")
    if _parse_jwt_claims(token).get("exp", 0) <= time.time():
        raise ToolError(
            "the kubeconfig's auth-provider oidc has no current id-token, and refreshing it is not supported: "
            "run any kubectl command first, or use an exec plugin"
        )
    return token


def _parse_jwt_claims(token: str | None) -> Json:
    with suppress(ValueError, LookupError, TypeError):
        return dict(orjson.loads(base64.urlsafe_b64decode((token or "").split(".")[1] + "==")))
    return {}


def _get_impersonation_headers(user: User) -> Iterator[tuple[str, str]]:
    if user.as_user:
        yield "Impersonate-User", user.as_user
    if user.as_uid:
        yield "Impersonate-Uid", user.as_uid
    yield from (("Impersonate-Group", name) for name in user.as_groups)
    for key, values in user.as_user_extra.items():
        yield from ((f"Impersonate-Extra-{quote(key, safe='')}", value) for value in values)


class _ServerNameContext(ssl.SSLContext):
    """Verifies the certificate against `server_name`, on direct and proxied connections."""

    server_name: str | None = None

    def wrap_bio(self, *args: Any, **kwargs: Any) -> ssl.SSLObject:
        if self.server_name:
            kwargs["server_hostname"] = self.server_name
        return super().wrap_bio(*args, **kwargs)


def _create_tls_context(cluster: Cluster, server_name: str | None) -> ssl.SSLContext:
    tls = _ServerNameContext(ssl.PROTOCOL_TLS_CLIENT)
    tls.server_name = server_name
    tls.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    if cluster.insecure_skip_tls_verify:
        tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    elif ca_bundle := cluster.read_ca_bundle():
        tls.load_verify_locations(cadata=ca_bundle.decode("ascii", errors="ignore"))
    else:
        tls.load_default_certs()
    return tls


def _read_key_pair(user: User, credential: ExecCredential) -> Iterator[bytes | None]:
    """Yield the client certificate and key from every source."""
    yield from (Path(file).read_bytes() for file in (user.client_certificate, user.client_key) if file)
    for source in (user, credential):
        yield from (source.client_certificate_data, source.client_key_data)


def _load_certificate(tls: ssl.SSLContext, user: User, credential: ExecCredential) -> None:
    with ExitStack() as files:

        def write_temporary_file(data: bytes | None) -> str | None:
            """`ssl` reads a certificate and its key only from files."""
            if not data:
                return None
            file = Path(files.enter_context(TemporaryDirectory()), "secret.pem")
            file.write_bytes(data)
            return str(file)

        certificate = user.client_certificate or write_temporary_file(
            user.client_certificate_data or credential.client_certificate_data
        )
        if certificate:
            tls.load_cert_chain(
                certificate, user.client_key or write_temporary_file(user.client_key_data or credential.client_key_data)
            )
