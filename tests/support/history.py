"""Every state that the APF objects pass through, in etcd's order."""

import http.client
import json
import socket
import threading
from contextlib import suppress

from tenantlane.cluster.resources import LEVELS, SCHEMAS
from tenantlane.lanes.snapshot import Snapshot, parse_object
from tenantlane.sandbox.api import create_tls_context
from tenantlane.sandbox.process import LOOPBACK, wait_for


def open_watch(api, path, version):
    """Return the socket, and the response, which has one line for each event."""
    connection = http.client.HTTPSConnection(LOOPBACK, api.port, context=create_tls_context(api.ca_path))
    url = f"{path}?watch=1&timeoutSeconds=3600&resourceVersion={version}"
    connection.request("GET", url, headers={"Authorization": f"Bearer {api.token}"})
    return connection.sock, connection.getresponse()


class ObjectHistory:
    def __init__(self, cluster):
        self._cluster, self._events, self._sockets, self._state = cluster, [], [], Snapshot()
        for resource in (SCHEMAS, LEVELS):
            listed = cluster.api.get(resource.path)
            self._state = self._state.with_changes(parse_object(resource.kind, item) for item in listed["items"])
            connection, lines = open_watch(cluster.api, resource.path, listed["metadata"]["resourceVersion"])
            self._sockets.append(connection)
            threading.Thread(target=self._read_events, args=(lines,), daemon=True).start()

    def _read_events(self, response):
        with suppress(OSError, ValueError, http.client.HTTPException):
            for line in response:
                event = json.loads(line)
                self._events.append((event["type"], parse_object(event["object"]["kind"], event["object"])))

    def drain_states(self):
        """The states since the last call. No write may be in progress."""
        present = {(o["kind"], int(o["metadata"]["resourceVersion"])) for o in self._cluster.list_apf_objects()}
        known = {
            (o.kind, o.meta.resource_version) for o in (*self._state.schemas.values(), *self._state.levels.values())
        }
        wait_for(
            lambda: present <= known | {(obj.kind, obj.meta.resource_version) for _, obj in self._events}, "the watches"
        )
        events = [self._events.pop(0) for _ in range(len(self._events))]
        for kind, obj in sorted(events, key=lambda event: event[1].meta.resource_version):
            self._state = self._state.with_changes(drop=[obj]) if kind == "DELETED" else self._state.with_changes([obj])
            yield self._state

    def close(self):
        for connection in self._sockets:
            connection.shutdown(socket.SHUT_RDWR)
