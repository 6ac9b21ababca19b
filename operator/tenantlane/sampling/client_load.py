"""Per-client load, from dumps of in-flight requests.

Clients are ranked by the seats that they occupy or wait for. Ranking by request count would select the most active
client, whose thousands of fast GETs may cost less than another client's ten LISTs.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean, median_low

from tenantlane.apf.identity import ACCOUNT_GROUP_PREFIX, ACCOUNT_USER_PREFIX, parse_user_name
from tenantlane.apf.objects import Subject
from tenantlane.apf.request import Request, parse_audit_request
from tenantlane.sampling.samples import WRITE_VERBS, Dump, InFlightRequest


@dataclass(frozen=True, eq=False)
class ClientLoad:
    """The reads or the writes of one user in one level, or a merge of several. Values are means over the dumps."""

    subject: Subject
    rows_by_dump: list[list[InFlightRequest]]

    @cached_property
    def rows(self) -> list[InFlightRequest]:
        return [row for rows in self.rows_by_dump for row in rows]

    @cached_property
    def users(self) -> set[str]:
        return {row.user for row in self.rows}

    @property
    def user(self) -> str:
        """The user name, or the group name."""
        kind, name, namespace = self.subject
        if kind != "ServiceAccount":
            return name
        return ACCOUNT_GROUP_PREFIX + namespace if name == "*" else f"{ACCOUNT_USER_PREFIX}{namespace}:{name}"

    @cached_property
    def level(self) -> str:
        return Counter(row.level for row in self.rows).most_common(1)[0][0]

    @cached_property
    def schemas(self) -> Counter[str]:
        return Counter(row.schema for row in self.rows)

    @property
    def schema(self) -> str:
        return self.schemas.most_common(1)[0][0]

    @cached_property
    def requests(self) -> Counter[tuple[str, str]]:
        """The row count by verb and path."""
        return Counter((row.verb, row.path) for row in self.rows)

    @cached_property
    def main_request(self) -> Request:
        return parse_audit_request(*self.requests.most_common(1)[0][0])

    @cached_property
    def verb(self) -> str:
        return Counter(row.verb for row in self.rows).most_common(1)[0][0]

    @property
    def is_write(self) -> bool:
        return self.verb in WRITE_VERBS

    @property
    def is_resource_read(self) -> bool:
        """False for writes and for non-resource URLs such as /metrics."""
        return not self.is_write and not self.main_request.path

    @cached_property
    def width(self) -> int:
        """The median seats per request. Unlike a mean, it is robust to a few forged rows."""
        return median_low(row.seats for row in self.rows)

    @cached_property
    def queued(self) -> float:
        return sum(row.is_waiting for row in self.rows) / len(self.rows_by_dump)

    @property
    def in_flight(self) -> float:
        return len(self.rows) / len(self.rows_by_dump)

    @property
    def seats(self) -> float:
        return (self.in_flight - self.queued) * self.width

    @property
    def demand(self) -> float:
        return self.in_flight * self.width

    @cached_property
    def mean_execution_seconds(self) -> float:
        """The mean elapsed time of its executing requests, which is about half of their total duration."""
        return fmean([row.execution_seconds for row in self.rows if not row.is_waiting] or [0.0])

    def is_subset_of(self, other: "ClientLoad") -> bool:
        return self.user in other.users and self.rows[0] in other.rows


def merge_client_loads(subject: Subject, clients: Sequence[ClientLoad]) -> ClientLoad:
    dumps = zip(*(client.rows_by_dump for client in clients), strict=True)
    return ClientLoad(subject, [[row for rows in dump for row in rows] for dump in dumps])


def compute_client_loads(dumps: Sequence[Dump]) -> list[ClientLoad]:
    """Group the rows by user, level and read/write, in descending order of seat demand."""
    rows_by_client: dict[tuple[str, str, bool], list[list[InFlightRequest]]] = defaultdict(lambda: [[] for _ in dumps])
    for index, dump in enumerate(dumps):
        for row in dump.rows:
            rows_by_client[row.user, row.level, row.verb in WRITE_VERBS][index].append(row)
    clients = [ClientLoad(parse_user_name(user), by_dump) for (user, *_), by_dump in rows_by_client.items()]
    return sorted(clients, key=lambda client: (-client.demand, client.user))


def count_suspect_rows(dumps: Sequence[Dump]) -> dict[str, list[int]]:
    """Return, by level and dump, an upper bound on the rows that client-supplied text could have injected.

    Each forged row requires a line break in a path or a user name, which causes either more rows than the server
    counted or a malformed line. A dump without level counts cannot be verified, and so is never evidence of a loop.
    """
    totals = [Counter(row.level for row in dump.rows) for dump in dumps]
    return {
        level: [
            0
            if dump.in_flight_by_level is None
            else dump.malformed_line_count + max(0, total[level] - dump.in_flight_by_level.get(level, 0))
            for dump, total in zip(dumps, totals, strict=True)
        ]
        for level in set().union(*totals)
    }


def is_genuine(client: ClientLoad, suspect_rows: dict[str, list[int]]) -> bool:
    """Whether most of the client's rows remain after subtracting all that could be forged."""
    pairs = zip(client.rows_by_dump, suspect_rows[client.level], strict=True)
    return 2 * sum(max(0, len(rows) - suspect_count) for rows, suspect_count in pairs) > len(client.rows)
