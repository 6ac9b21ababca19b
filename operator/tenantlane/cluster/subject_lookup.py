"""Looks up the namespaces and ServiceAccounts that lanes name, where the caller has permission to read them."""

import asyncio
from collections.abc import Awaitable
from dataclasses import replace
from typing import TypeVar
from urllib.parse import quote

from tenantlane.apf.objects import Subject
from tenantlane.client.transport import ApiError, Client
from tenantlane.cluster.resources import NAMESPACES
from tenantlane.cluster.snapshot_loader import list_objects
from tenantlane.guardrails.overlay import simulate_apply
from tenantlane.guardrails.rules.subjects import get_referenced_accounts
from tenantlane.lanes.snapshot import Snapshot

T = TypeVar("T")
_MAX_CONCURRENT_REQUESTS = 8


async def load_named_subjects(client: Client, snapshot: Snapshot) -> Snapshot:
    """A namespace's ServiceAccounts are listed only if one is missing, to suggest the closest name."""
    subjects = {subject for lane in snapshot.lanes.values() for subject in get_referenced_accounts(lane)}
    if (
        subjects
        and not snapshot.has_all_namespaces
        and (listing := await _ignore_forbidden(list_objects(client, NAMESPACES)))
    ):
        snapshot = simulate_apply(snapshot.with_changes(listing.objects.values()), snapshot.namespaces.values())
    semaphore = asyncio.Semaphore(_MAX_CONCURRENT_REQUESTS)

    async def is_missing(subject: Subject) -> bool:
        async with semaphore:
            return (
                await client.get_or_none(f"{_get_accounts_path(subject.namespace)}/{quote(subject.name, safe='')}")
                is None
            )

    async def list_account_names(namespace: str) -> tuple[str, ...]:
        pages = client.list_pages(_get_accounts_path(namespace))
        return tuple([item["metadata"]["name"] async for page in pages for item in page["items"] or ()])

    accounts = [subject for subject in subjects if subject.name != "*"]
    results = await asyncio.gather(*(_ignore_forbidden(is_missing(subject)) for subject in accounts))
    missing = [subject for subject, result in zip(accounts, results, strict=True) if result]
    existing = {
        name: await _ignore_forbidden(list_account_names(name)) for name in {subject.namespace for subject in missing}
    }
    return replace(snapshot, missing_accounts={subject: existing[subject.namespace] or () for subject in missing})


def _get_accounts_path(namespace: str) -> str:
    return f"{NAMESPACES.path}/{quote(namespace, safe='')}/serviceaccounts"


async def _ignore_forbidden(read: Awaitable[T]) -> T | None:
    try:
        return await read
    except ApiError as error:
        if error.status == 403:
            return None
        raise
