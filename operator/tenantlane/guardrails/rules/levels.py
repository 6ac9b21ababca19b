"""Rules for priority levels and their seats."""

from collections.abc import Iterator

from tenantlane.apf import bootstrap
from tenantlane.apf.objects import Level
from tenantlane.apf.seats import compute_seats, sum_shares
from tenantlane.api.rule_ids import RuleId
from tenantlane.guardrails.rules.autoupdate import check_autoupdate, is_unedited_bootstrap
from tenantlane.guardrails.rules.finding import Finding, create_finding
from tenantlane.guardrails.rules.providers import is_platform_level, is_provider_managed
from tenantlane.lanes.children import get_owner_lane
from tenantlane.lanes.snapshot import Snapshot
from tenantlane.lanes.workload_low import WORKLOAD_LOW, reduce_workload_low

SMALL_SHARES = 10
MIN_BOOTSTRAP_PERCENT = 70


def check_levels(snapshot: Snapshot) -> Iterator[Finding]:
    shares = sum_shares(snapshot.levels)
    referenced = {schema.spec.level for schema in snapshot.schemas.values()}
    for level in snapshot.levels.values():
        spec, added = level.spec, level.name not in bootstrap.LEVELS
        if not added and is_unedited_bootstrap(level, snapshot):
            continue
        if (level.meta.annotations or not added) and (reverted := check_autoupdate(level, snapshot)):
            yield reverted
        if spec.exempt or is_provider_managed(level, snapshot):
            continue
        if added and 0 < spec.shares <= SMALL_SHARES and spec.borrowing_percent is None:
            message = f"Its {spec.shares} shares do not cap it: with no borrowing limit, a flood takes every idle seat."
            fix = "Set borrowingLimitPercent; 0 forbids borrowing."
            yield _create_finding("unbounded-borrowing", level, message, fix)
        if not compute_seats(spec, shares, snapshot.server.seats).lower:
            yield _create_zero_floor_finding(level, snapshot)
        unreferenced = added and spec.shares and level.name not in referenced
        if unreferenced and get_owner_lane(level) not in snapshot.lanes and not is_platform_level(level, snapshot):
            scope = "" if snapshot.live else " in these inputs"
            hint = "" if snapshot.live else " If one does elsewhere, add its file or use --live."
            message = f"No FlowSchema{scope} names it, yet its {spec.shares} shares take seats from the other levels."
            yield _create_finding("unused-level", level, message, "Delete it, or point a schema at it." + hint)
    yield from _check_dilution(snapshot)


def _create_finding(rule: RuleId, level: Level, message: str, fix: str) -> Finding:
    return create_finding(rule, level.kind, level.name, message, fix, "spec", "limited")


def _create_zero_floor_finding(level: Level, snapshot: Snapshot) -> Finding:
    spec, server = level.spec, snapshot.server
    if spec.shares:
        message = (
            f"Lending {spec.lendable_percent}% leaves it no seat (of the server's {server.seats}, "
            f"{server.seats_source}), so after an idle period its first request waits for up to 10 s."
        )
        seats = " If the server has more seats, give --server-seats." if server.seats_source == "assumed" else ""
        return _create_finding("zero-floor", level, message, f"Lower lendablePercent to 49 or less.{seats}")
    fix = "Give it at least 1 share" + (
        ", and lower lendablePercent to 49 or less." * (spec.lendable_percent > 49) or "."
    )
    if spec.queuing:
        return _create_finding("zero-floor", level, "With 0 shares it has no seat, so its requests may never run.", fix)
    message = "With 0 shares and Reject it blocks nothing: the API server still runs one request at a time."
    return _create_finding("zero-floor", level, message, f"{fix} To block a client, revoke its RBAC permissions.")


def _check_dilution(snapshot: Snapshot) -> Iterator[Finding]:
    added = [
        level
        for level in snapshot.levels.values()
        if level.name not in bootstrap.LEVELS and not is_platform_level(level, snapshot)
    ]
    added_shares, limit = sum(level.spec.shares for level in added), _get_max_added_shares(snapshot)
    if added_shares <= limit:
        return
    largest, shares = min(added, key=lambda level: (-level.spec.shares, level.name)), sum_shares(snapshot.levels)
    message = (
        f"Added levels, of which this is the largest, hold {added_shares} of {shares} shares, which leaves "
        f"leader-election and the other stock levels {_get_baseline_shares(snapshot) * 100 // shares}% of their seats."
    )
    fix = f"Bring the added shares down to {limit}."
    reduction = reduce_workload_low(snapshot)
    if reduction and added_shares <= limit + reduction.removed_shares:
        fix = (
            f'{reduction.recommendation} Annotate it {bootstrap.AUTOUPDATE_ANNOTATION}: "false" to keep the edit. '
            f"Or b{fix[1:]}"
        )
    yield _create_finding("dilution", largest, message, fix)


def _sum_bootstrap_shares(snapshot: Snapshot) -> int:
    return sum(snapshot.levels.get(name, level).spec.shares for name, level in bootstrap.LEVELS.items())


def _get_baseline_shares(snapshot: Snapshot) -> int:
    """Return the share total at which bootstrap levels keep all their seats, counting shares cut from workload-low."""
    default = bootstrap.LEVELS[WORKLOAD_LOW]
    return _sum_bootstrap_shares(snapshot) + max(
        0, default.spec.shares - snapshot.levels.get(WORKLOAD_LOW, default).spec.shares
    )


def _get_max_added_shares(snapshot: Snapshot) -> int:
    return _get_baseline_shares(snapshot) * 100 // MIN_BOOTSTRAP_PERCENT - _sum_bootstrap_shares(snapshot)
