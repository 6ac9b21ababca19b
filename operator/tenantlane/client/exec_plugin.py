"""Runs a kubeconfig's exec plugin. Mirrors client-go/plugin/pkg/client/auth/exec."""

import asyncio
import base64
import os
import time
from subprocess import DEVNULL, PIPE

import orjson
from pydantic import AwareDatetime, BaseModel, ConfigDict
from pydantic.alias_generators import to_camel

from tenantlane.apf.meta import Json
from tenantlane.client.kubeconfig import Cluster, ExecConfig
from tenantlane.errors import ToolError


class ExecCredential(BaseModel):
    """The status of an ExecCredential."""

    model_config = ConfigDict(alias_generator=to_camel, defer_build=True)
    token: str | None = None
    client_certificate_data: bytes | None = None
    client_key_data: bytes | None = None
    expiration_timestamp: AwareDatetime | None = None

    @property
    def expires_at(self) -> float:
        return self.expiration_timestamp.timestamp() if self.expiration_timestamp else float("inf")


_credential_cache: dict[str, ExecCredential] = {}
"""A plugin may prompt for a login, so every client of this process shares its credential."""


async def get_exec_credential(plugin: ExecConfig, cluster: Cluster, *, force_refresh: bool) -> ExecCredential:
    key = repr((plugin, cluster))
    if force_refresh or key not in _credential_cache or _credential_cache[key].expires_at <= time.time():
        _credential_cache[key] = _parse_credential(await _run_plugin(plugin, cluster), plugin)
    return _credential_cache[key]


async def _run_plugin(plugin: ExecConfig, cluster: Cluster) -> bytes:
    """The plugin inherits stderr, for its prompts, and stdin if that is a terminal."""
    interactive = plugin.interactive_mode != "Never" and os.isatty(0)
    if plugin.interactive_mode == "Always" and not interactive:
        raise ToolError(f"the exec plugin {plugin.command} has interactiveMode Always, and there is no terminal")
    spec = {"interactive": interactive} | (
        {"cluster": _get_cluster_info(cluster)} if plugin.provide_cluster_info else {}
    )
    request = orjson.dumps({"kind": "ExecCredential", "apiVersion": plugin.api_version, "spec": spec}).decode()
    environment = os.environ | {v.name: v.value for v in plugin.env} | {"KUBERNETES_EXEC_INFO": request}
    try:
        process = await asyncio.create_subprocess_exec(
            plugin.command, *plugin.args, env=environment, stdin=None if interactive else DEVNULL, stdout=PIPE
        )
    except OSError as error:
        message = f"cannot run the exec plugin {plugin.command}: {error.strerror}. {plugin.install_hint}"
        raise ToolError(message) from error
    try:
        output, _ = await process.communicate()
    finally:
        if process.returncode is None:
            process.kill()
            await process.wait()
    if process.returncode:
        raise ToolError(f"the exec plugin {plugin.command} failed with exit status {process.returncode}")
    return output


def _get_cluster_info(cluster: Cluster) -> Json:
    field_names = {"server", "tls_server_name", "insecure_skip_tls_verify", "proxy_url", "disable_compression"}
    info = cluster.model_dump(include=field_names, by_alias=True, exclude_defaults=True)
    if ca_bundle := cluster.read_ca_bundle():
        info["certificate-authority-data"] = base64.b64encode(ca_bundle).decode()
    extensions = {entry.get("name"): entry.get("extension") for entry in cluster.extensions}
    return info | {"config": extensions.get("client.authentication.k8s.io/exec")}


def _parse_credential(output: bytes, plugin: ExecConfig) -> ExecCredential:
    try:
        document = orjson.loads(output)
        version, credential = document["apiVersion"], ExecCredential.model_validate(document["status"])
    except (ValueError, LookupError, TypeError):  # their messages could contain the token
        raise ToolError(f"the exec plugin {plugin.command} did not print an ExecCredential with a status") from None
    if version != plugin.api_version:
        raise ToolError(
            f"the exec plugin {plugin.command} returned apiVersion {version}, expected {plugin.api_version}"
        )
    if not (credential.token or (credential.client_certificate_data and credential.client_key_data)):
        raise ToolError(f"the exec plugin {plugin.command} returned neither a token nor a certificate with its key")
    return credential
