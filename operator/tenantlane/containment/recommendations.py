"""Recommends actions for a diagnosis: a fence only for a loop, and never an exemption or higher inflight limits."""

import shlex
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tenantlane.analysis.default_lane import DEFAULT_LEVEL, format_enable_command
from tenantlane.apf.objects import EXEMPT
from tenantlane.containment.limit_advice import explain_undersized_level
from tenantlane.containment.plan import check_lease_level_loop, get_rejection, needs_system_reads
from tenantlane.containment.prevention import PREVENTION_TEXT, is_preventable
from tenantlane.detection.diagnosis import Diagnosis
from tenantlane.detection.hot_loop_detection import has_high_rate
from tenantlane.detection.subjects import SYSTEM_READS_FLAG, format_command, format_subject
from tenantlane.lanes.snapshot import Snapshot
from tenantlane.sampling.client_load import ClientLoad
from tenantlane.sampling.probe_latency import estimate_probe_latency
from tenantlane.sampling.recording import ObservedFence, Recording

AKS_GUARD = "aks-managed-apiserver-guard"
_FIX_BY_VERB = {
    "list": "list once and then watch (an informer), read from the watch cache, page with limit, and back off.",
    "watch": "keep watches open, resume them from the last resourceVersion, and back off before reconnecting.",
    "get": "read from a watch cache (an informer) instead of polling, and back off on errors.",
}


class Advice(NamedTuple):
    text: str
    command: str | None = None


def get_client_rejection(client: ClientLoad, snapshot: Snapshot, *, system_reads: bool = False) -> str | None:
    """The error with which `contain` would reject `client`, or the reason why a fence has no effect, or None."""
    problem = get_rejection(client.subject, snapshot, client.schemas, system_reads=system_reads)
    if not problem and client.level == EXEMPT and client.schema not in snapshot.schemas:
        return f"FlowSchema {client.schema} lets it bypass every limit. Remove it from that schema, then contain it."
    return problem or check_lease_level_loop(client.schemas, snapshot)


def get_advice(
    diagnosis: Diagnosis, snapshot: Snapshot, recording: Recording, flags: Sequence[str]
) -> Iterator[Advice]:
    match diagnosis.cause:
        case "loop":
            for client in diagnosis.suspects:
                yield from _get_loop_advice(client, diagnosis, snapshot, flags)
        case "herd":
            yield Advice(
                f"{len(diagnosis.suspects[0].users)} clients list at once, and none of them is at fault. Do not "
                "fence them. The load ends when each has its response; if it does not, look for a common cause, "
                "such as a restart, a rollout or one agent, and have it page its LISTs and add jitter."
            )
        case "storage":
            yield Advice(
                f"A request to etcd takes {diagnosis.evidence.slow_etcd_seconds:.1f} s while the API server has "
                "idle CPU. Do not fence the clients: they are blocked on etcd. Check etcd's disk, leader and size."
            )
        case "undersized":
            latency = max(map(estimate_probe_latency, recording.servers), key=lambda latency: latency.read)
            for level in diagnosis.undersized_lanes:
                yield Advice(explain_undersized_level(level, diagnosis, recording, latency))
        case "unknown" if not diagnosis.foreign_429s:
            yield _get_unknown_advice(diagnosis)
        case "none" if diagnosis.suspects:
            yield Advice("This is a burst, such as a cold start, and it ends by itself. Change nothing.")
        case "none" if diagnosis.verdict == "healthy":
            yield Advice(
                "If a client is still slow, check its own rate limiter next: client-go logs "
                '"Waited for ... due to client-side throttling, not priority and fairness". Raise its QPS and Burst.'
            )
    # The server's own list of levels covers saved samples, and a snapshot that was not listed in time.
    has_default_level = any(DEFAULT_LEVEL in probe.levels for probe in diagnosis.evidence.window.probes[-1:])
    is_other_429 = diagnosis.cause == "unknown" and diagnosis.foreign_429s
    if not (has_default_level or is_other_429) and is_preventable(diagnosis.cause, diagnosis.suspects, snapshot):
        yield Advice(PREVENTION_TEXT, format_enable_command(flags))
    if diagnosis.cause == "webhook" or diagnosis.webhooks:
        yield _get_webhook_advice(diagnosis, flags)
    yield from (_get_foreign_429_advice(resource, flags) for resource in diagnosis.foreign_429s)
    if any(AKS_GUARD in name for name in diagnosis.overloaded_levels):
        yield Advice(f"AKS adds {AKS_GUARD} after its API server runs out of memory, and throttles clients with it.")


def get_fence_advice(fence: ObservedFence, saturated_levels: set[str], flags: Sequence[str]) -> Advice:
    levels = " and ".join(level for level in fence.levels if level in saturated_levels)
    state = f"still saturates {levels}. After fixing it" if levels else "no longer saturates its level. To release it"
    text = f"{', '.join(fence.summary['subjects'])} is already contained. The client {state}, run:"
    return Advice(text, shlex.join(["tenantlane", "release", fence.summary["name"], *flags]))


def _get_loop_advice(
    client: ClientLoad, diagnosis: Diagnosis, snapshot: Snapshot, flags: Sequence[str]
) -> Iterator[Advice]:
    subject, name = client.subject, format_subject(client.subject)
    reads_only = needs_system_reads(subject, snapshot) and not client.is_write
    if problem := get_client_rejection(client, snapshot, system_reads=reads_only):
        yield Advice(f"{name} loops, and cannot be contained. {problem}")
    elif reads_only:
        text = f"{name} loops, and is protected. If the cluster tolerates throttling it, fence its reads:"
        yield Advice(text, format_command("contain", subject, [SYSTEM_READS_FLAG, *flags]))
    else:
        yield Advice(f"Fence {name} into a lane of its own:", format_command("contain", subject, flags))
    if has_high_rate(client, diagnosis.evidence):
        yield Advice(
            "A fence limits concurrency, not request rate. These requests are so short that it will hardly slow them, "
            "though it keeps them out of other clients' queues. Only the client can lower their rate."
        )
    fix = _FIX_BY_VERB.get(client.verb, "write only when something differs, and back off on errors and conflicts.")
    if not client.is_resource_read and not client.is_write:
        fix = "request this URL on a timer, and back off on errors."
    yield Advice(f"The permanent fix is in {name}: {fix}")


def _get_webhook_advice(diagnosis: Diagnosis, flags: Sequence[str]) -> Advice:
    names = ", ".join(f"{name} ({seconds:.1f} s a call)" for name, seconds in diagnosis.webhooks.items())
    return Advice(
        f"Writes are waiting for {f'the admission webhook {names}' if names else 'what must be an admission webhook'}. "
        "Do not fence the writers: that would only slow them further. Fix the webhook, or narrow its rules.",
        shlex.join(["kubectl", *flags, "get", "validatingwebhookconfigurations,mutatingwebhookconfigurations"]),
    )


def _get_unknown_advice(diagnosis: Diagnosis) -> Advice:
    if not diagnosis.suspects:
        levels = diagnosis.evidence.high_rate_levels.items()
        rates = "".join(f"{name} runs {rate:,.0f} requests a second. " for name, rate in levels)
        return Advice(f"{rates}No client was identified. Fence none: run `tenantlane usage` on an audit log.")
    names = ", ".join(format_subject(client.subject) for client in diagnosis.suspects)
    return Advice(
        f"Most of the load is from {names}, but these samples do not distinguish a loop from a burst or a rollout, so "
        "no fence is advised. Run `tenantlane triage --for 15`."
    )


def _get_foreign_429_advice(resource: str, flags: Sequence[str]) -> Advice:
    if resource == "pods/eviction":
        command = shlex.join(["kubectl", *flags, "get", "poddisruptionbudgets", "-A"])
        return Advice("A PodDisruptionBudget is rejecting evictions.", command)
    return Advice(
        f"The 429s on {resource or 'other URLs'} come from a watch cache that is not ready, "
        "or from a webhook or an extension server."
    )
