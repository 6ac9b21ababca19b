"""The resources that an operator watches, and the parser of their objects."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

from tenantlane.apf.meta import Json
from tenantlane.runtime.cache import CachedObject


class WatchedResource(Protocol):
    @property
    def kind(self) -> str: ...
    @property
    def api_version(self) -> str: ...
    @property
    def plural(self) -> str: ...
    @property
    def path(self) -> str: ...


class Scheme(NamedTuple):
    resources: Sequence[WatchedResource]
    custom_api_version: str
    """The API version of the resources whose CRDs may not be installed."""
    parse_object: Callable[[str, Json], CachedObject]
    """Takes a kind and a manifest."""
