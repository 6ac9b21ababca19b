"""The audit event fields that tenantlane reads. The decoder skips all others without allocating them."""

from datetime import datetime
from typing import Annotated

import durationpy
from msgspec import Meta, Struct, field

_QUEUE_WAIT_ANNOTATION = "apiserver.latency.k8s.io/apf-queue-wait"
_AwareDatetime = Annotated[datetime, Meta(tz=True)]


class UserInfo(Struct, frozen=True, gc=False):
    username: str = ""
    groups: tuple[str, ...] | None = None


class ObjectRef(Struct, frozen=True, gc=False, rename="camel"):
    api_group: str = ""
    resource: str = ""
    subresource: str = ""
    namespace: str = ""


class ResponseStatus(Struct, frozen=True, gc=False):
    code: int = 0
    message: str = ""
    """Empty in a 429 from APF, unlike one from a blocked eviction or an unready watch cache."""


class LatencyAnnotations(Struct, frozen=True, gc=False):
    """The server adds these annotations only to requests that took more than 500 ms."""

    queue: str = field(default="", name=_QUEUE_WAIT_ANNOTATION)
    authentication: str = field(default="", name="apiserver.latency.k8s.io/authentication")


class AuditEvent(Struct, gc=False):
    audit_id: str = field(name="auditID")
    stage: str
    verb: str
    uri: str = field(name="requestURI")
    user: UserInfo
    source_ips: tuple[str, ...] | None = field(default=None, name="sourceIPs")
    impersonated_user: UserInfo | None = field(default=None, name="impersonatedUser")
    object_ref: ObjectRef | None = field(default=None, name="objectRef")
    status: ResponseStatus | None = field(default=None, name="responseStatus")
    received_at: _AwareDatetime | None = field(default=None, name="requestReceivedTimestamp")
    logged_at: _AwareDatetime | None = field(default=None, name="stageTimestamp")
    annotations: LatencyAnnotations | None = None


def parse_duration_seconds(duration: str) -> float | None:
    """Parse a Go duration such as `1.5s`. Return None if it is malformed or negative."""
    try:
        seconds = float(durationpy.from_str(duration).total_seconds())
    except (ValueError, OverflowError):
        return None
    return seconds if seconds >= 0 else None
