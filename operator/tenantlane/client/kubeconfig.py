"""Selects the cluster and user as kubectl does. Mirrors client-go/tools/clientcmd.

The Python clients for Kubernetes all ignore a user's `as` fields, and so act with more permissions than the
kubeconfig specifies. This module therefore parses the file itself.
"""

import os
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self, TypeVar

import yaml
from pydantic import (
    AfterValidator,
    Base64Bytes,
    BaseModel,
    ConfigDict,
    Field,
    ValidationError,
    ValidationInfo,
    model_validator,
)
from yarl import URL

from tenantlane.apf.meta import Json
from tenantlane.api.base import convert_validation_error
from tenantlane.client.connection_options import ConnectionOptions
from tenantlane.errors import ToolError
from tenantlane.files.yaml_dialect import Loader

_SERVICE_ACCOUNT_DIRECTORY = Path("/var/run/secrets/kubernetes.io/serviceaccount")


def _resolve_path(path: str, info: ValidationInfo) -> str:
    return str(Path(str(info.context), path))


def _resolve_command(command: str, info: ValidationInfo) -> str:
    """A command with no path separator is looked up in PATH."""
    return _resolve_path(command, info) if os.sep in command else command


FilePath = Annotated[str, AfterValidator(_resolve_path)]


class _Section(BaseModel):
    model_config = ConfigDict(alias_generator=lambda name: name.replace("_", "-"), defer_build=True, frozen=True)

    @model_validator(mode="before")
    @classmethod
    def _drop_empty_fields(cls, data: Any) -> Any:
        """kubectl treats a null or empty field as absent."""
        return {k: v for k, v in data.items() if v not in (None, "")} if isinstance(data, dict) else data

    def _check_mutually_exclusive(self, *names: str) -> None:
        if all(getattr(self, name) for name in names):
            raise ValueError(f"give only one of {' and '.join(name.replace('_', '-') for name in names)}")


class Cluster(_Section):
    server: str
    tls_server_name: str | None = None
    insecure_skip_tls_verify: bool = False
    certificate_authority: FilePath | None = None
    certificate_authority_data: Base64Bytes | None = None
    proxy_url: str | None = None
    disable_compression: bool = False
    extensions: list[Json] = []

    @model_validator(mode="after")
    def _validate_fields(self) -> Self:
        self._check_mutually_exclusive("certificate_authority", "certificate_authority_data")
        self._check_mutually_exclusive("insecure_skip_tls_verify", "certificate_authority")
        self._check_mutually_exclusive("insecure_skip_tls_verify", "certificate_authority_data")
        return self

    def read_ca_bundle(self) -> bytes | None:
        file = self.certificate_authority
        return Path(file).read_bytes() if file else self.certificate_authority_data


class ExecEnvVar(_Section):
    name: str
    value: str = ""


class ExecConfig(_Section):
    api_version: Literal["client.authentication.k8s.io/v1", "client.authentication.k8s.io/v1beta1"] = Field(
        alias="apiVersion"
    )
    command: Annotated[str, AfterValidator(_resolve_command)]
    args: list[str] = []
    env: list[ExecEnvVar] = []
    install_hint: str = Field("", alias="installHint")
    provide_cluster_info: bool = Field(False, alias="provideClusterInfo")
    interactive_mode: Literal["Never", "IfAvailable", "Always"] = Field("IfAvailable", alias="interactiveMode")


class AuthProvider(_Section):
    name: str
    config: dict[str, str] = {}


class User(_Section):
    token: str | None = None
    token_file: FilePath | None = Field(None, alias="tokenFile")
    username: str = ""
    password: str = ""
    client_certificate: FilePath | None = None
    client_certificate_data: Base64Bytes | None = None
    client_key: FilePath | None = None
    client_key_data: Base64Bytes | None = None
    exec: ExecConfig | None = None
    auth_provider: AuthProvider | None = None
    as_user: str | None = Field(None, alias="as")
    as_uid: str | None = None
    as_groups: list[str] = []
    as_user_extra: dict[str, list[str]] = {}

    @model_validator(mode="after")
    def _validate_fields(self) -> Self:
        self._check_mutually_exclusive("token", "username")
        self._check_mutually_exclusive("exec", "auth_provider")
        self._check_mutually_exclusive("client_certificate", "client_certificate_data")
        self._check_mutually_exclusive("client_key", "client_key_data")
        if (self.client_certificate or self.client_certificate_data) and not (self.client_key or self.client_key_data):
            raise ValueError("a client certificate needs client-key or client-key-data")
        if (self.as_uid or self.as_groups or self.as_user_extra) and not self.as_user:
            raise ValueError("as-groups, as-uid and as-user-extra need `as`, the user to impersonate")
        return self


class _Context(_Section):
    cluster: str
    user: str | None = None


class _NamedEntry(_Section, extra="allow"):
    name: str = ""


class _Kubeconfig(_Section):
    current_context: str | None = None
    clusters: list[_NamedEntry] = []
    users: list[_NamedEntry] = []
    contexts: list[_NamedEntry] = []


S = TypeVar("S", bound=_Section)


class _Selection(NamedTuple):
    context_name: str | None
    user_name: str | None
    cluster: Cluster
    user: User

    @property
    def identity(self) -> tuple[object, ...]:
        impersonation = self.user.as_user, self.user.as_uid, self.user.as_groups, self.user.as_user_extra
        return self.context_name, self.user_name, self.cluster.server, impersonation


_selections: dict[tuple[str | None, str | None], _Selection] = {}
"""By --kubeconfig and --context. Every client of this process shares them."""


def get_cluster_and_user(options: ConnectionOptions) -> tuple[Cluster, User]:
    """Resolve the cluster and user once per process, so that `kubectl config use-context` cannot redirect its writes.

    Later calls reread only the user's credential, and only while the context names the same server and user.
    """
    key = options.kubeconfig, options.context
    if pinned := _selections.get(key):
        with suppress(ToolError):
            latest = _resolve_context(options.kubeconfig, pinned.context_name)
            if latest.identity == pinned.identity:
                _selections[key] = pinned._replace(user=latest.user)
    else:
        _selections[key] = _resolve_context(*key)
    return _selections[key].cluster, _selections[key].user


def _resolve_context(kubeconfig: str | None, context_name: str | None) -> _Selection:
    """Among several files, the first that sets `current-context`, or that has an entry of a given name, wins."""
    location = kubeconfig or os.environ.get("KUBECONFIG") or "~/.kube/config"
    names = [kubeconfig] if kubeconfig else location.split(os.pathsep)
    paths = [Path(name).expanduser().absolute() for name in names if name]
    files = {path: _read_kubeconfig(path) for path in paths if path.exists()}

    def get_entry(model: type[S], kind: str, name: str) -> S:
        for path, file in files.items():
            for entry in getattr(file, f"{kind}s"):
                if entry.name == name:
                    return _validate_section(model, getattr(entry, kind, {}), path, f"{kind}s[{name}]")
        raise ToolError(f"the kubeconfig {location} has no {kind} {name}")

    if name := context_name or next(filter(None, (file.current_context for file in files.values())), None):
        context = get_entry(_Context, "context", name)
        cluster = get_entry(Cluster, "cluster", context.cluster)
        return _Selection(
            name, context.user, cluster, get_entry(User, "user", context.user) if context.user else User()
        )
    if not kubeconfig and os.environ.get("KUBERNETES_SERVICE_HOST"):
        return _Selection(None, None, *_get_in_cluster_config())
    if files:
        raise ToolError(f"the kubeconfig {location} has no current context: give --context")
    raise ToolError(f"there is no kubeconfig at {location}: give --kubeconfig, or set KUBECONFIG")


def _read_kubeconfig(path: Path) -> _Kubeconfig:
    try:
        return _validate_section(_Kubeconfig, yaml.load(path.read_bytes(), Loader) or {}, path, "Config")
    except (OSError, yaml.YAMLError) as error:
        raise ToolError(f"cannot read the kubeconfig {path}: {error}") from error


def _validate_section(model: type[S], data: Any, path: Path, root: str) -> S:
    try:
        return model.model_validate(data, context=path.parent)
    except ValidationError as error:  # its message would contain the values, which are secrets
        raise ToolError(f"cannot use the kubeconfig {path}: {convert_validation_error(error, root)[0]}") from None


def _get_in_cluster_config() -> tuple[Cluster, User]:
    host, port = os.environ["KUBERNETES_SERVICE_HOST"], os.environ.get("KUBERNETES_SERVICE_PORT") or 443
    cluster = {"server": str(URL.build(scheme="https", host=host, port=int(port))), "certificate-authority": "ca.crt"}
    return (
        Cluster.model_validate(cluster, context=_SERVICE_ACCOUNT_DIRECTORY),
        User.model_validate({"tokenFile": "token"}, context=_SERVICE_ACCOUNT_DIRECTORY),
    )
