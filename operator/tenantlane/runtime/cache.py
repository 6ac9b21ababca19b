"""An object cache that orders its updates by resourceVersion.

Lists, watch events and the responses to our own writes can arrive in any order. The cache ignores outdated ones, so a
reconcile never reads an object that is older than its own last write.
"""

import asyncio
from collections import OrderedDict
from collections.abc import Iterable
from typing import Generic, Protocol, TypeVar

from tenantlane.apf.meta import Meta

ObjectKey = tuple[str, str]
"""Kind and name. An empty name means every object of the kind."""

_MAX_TOMBSTONES = 4096


class CachedObject(Protocol):
    @property
    def kind(self) -> str: ...
    @property
    def meta(self) -> Meta: ...


T = TypeVar("T", bound=CachedObject)


class Subscription:
    """The keys that have changed since the last `wait_for_changes`."""

    def __init__(self) -> None:
        self._keys: set[ObjectKey] = set()
        self._changed = asyncio.Event()

    def add(self, key: ObjectKey) -> None:
        self._keys.add(key)
        self._changed.set()

    async def wait_for_changes(self) -> set[ObjectKey]:
        await self._changed.wait()
        self._changed.clear()
        keys, self._keys = self._keys, set()
        return keys


class Cache(Generic[T]):
    def __init__(self, kinds: Iterable[str]) -> None:
        self._tables: dict[str, dict[str, T]] = {kind: {} for kind in kinds}
        self._dirty_kinds: set[str] = set()
        self._list_versions: dict[str, int] = {}
        self._tombstones: OrderedDict[str, None] = OrderedDict()
        self._subscriptions: list[Subscription] = []

    def subscribe(self) -> Subscription:
        self._subscriptions.append(Subscription())
        return self._subscriptions[-1]

    def reset(self) -> None:
        """Accept the next list of each kind even if its versions are lower, as after an etcd restore."""
        self._list_versions.clear()
        self._tombstones.clear()

    def replace(self, kind: str, objects: Iterable[T], version: int) -> None:
        """Replace the objects of `kind` with a list response, but keep those that were written after `version`."""
        old = self._tables[kind]
        live = ((obj.meta.name, obj) for obj in objects if obj.meta.uid not in self._tombstones)
        self._tables[kind] = {name: old[name] if old.get(name) == obj else obj for name, obj in live}
        if kind in self._list_versions:
            self._tables[kind] |= {name: obj for name, obj in old.items() if obj.meta.resource_version > version}
        self._list_versions[kind] = version
        self._mark_changed(kind, "")

    def put(self, obj: T, *, is_response: bool = False) -> None:
        """At equal versions a response replaces a watch event: just after a CRD upgrade, watches prune new fields."""
        cached = self._tables[obj.kind].get(obj.meta.name)
        latest_version = max(self._list_versions.get(obj.kind, 0), cached.meta.resource_version if cached else 0)
        wins_tie = (
            is_response and cached and cached.meta.resource_version == obj.meta.resource_version and cached != obj
        )
        if (obj.meta.resource_version > latest_version or wins_tie) and obj.meta.uid not in self._tombstones:
            self._tables[obj.kind][obj.meta.name] = obj
            self._mark_changed(obj.kind, obj.meta.name)

    def remove(self, obj: T) -> None:
        self._tombstones[obj.meta.uid] = None
        if len(self._tombstones) > _MAX_TOMBSTONES:
            self._tombstones.popitem(last=False)
        cached = self._tables[obj.kind].get(obj.meta.name)
        if cached and cached.meta.uid == obj.meta.uid:
            del self._tables[obj.kind][obj.meta.name]
            self._mark_changed(obj.kind, obj.meta.name)

    def _copy_dirty_tables(self) -> dict[str, dict[str, T]]:
        """Copy the table of each kind that has changed since the last call."""
        kinds, self._dirty_kinds = self._dirty_kinds, set()
        return {kind: dict(self._tables[kind]) for kind in kinds}

    def _mark_changed(self, kind: str, name: str) -> None:
        self._dirty_kinds.add(kind)
        self._notify_subscribers((kind, name))

    def _notify_subscribers(self, key: ObjectKey) -> None:
        for subscription in self._subscriptions:
            subscription.add(key)
