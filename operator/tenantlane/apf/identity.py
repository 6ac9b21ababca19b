"""The set of clients that a subject matches.

Several subjects match one client: a ServiceAccount, its user name, and its implicit groups. They form a tree, so an
identity is a path in that tree, and one identity includes another when it is a prefix of it. Distinct named users
and groups are assumed to be disjoint, since only the authenticator knows group membership.
"""

from typing import NamedTuple

from tenantlane.apf.objects import Subject, make_account, make_group, make_user

Identity = tuple[str, ...]

ANONYMOUS: Identity = ("anonymous",)
AUTHENTICATED: Identity = ("authenticated",)
ACCOUNTS: Identity = (*AUTHENTICATED, "accounts")
NODES: Identity = (*AUTHENTICATED, "nodes")

ACCOUNT_USER_PREFIX = "system:serviceaccount:"
ACCOUNT_GROUP_PREFIX = "system:serviceaccounts:"
NODE_USER_PREFIX = "system:node:"
MASTERS_GROUP = "system:masters"

_GROUPS = {
    "system:authenticated": AUTHENTICATED,
    "system:unauthenticated": ANONYMOUS,
    "system:serviceaccounts": ACCOUNTS,
    "system:nodes": NODES,
}
_GROUP_NAMES = {identity: name for name, identity in _GROUPS.items()}


class User(NamedTuple):
    name: str
    groups: tuple[str, ...] = ()


def parse_user_name(name: str) -> Subject:
    """Return the ServiceAccount subject that the user name encodes, or else a User subject."""
    if name.startswith(ACCOUNT_USER_PREFIX):
        parts = name.removeprefix(ACCOUNT_USER_PREFIX).split(":")
        if len(parts) == 2 and all(parts) and "*" not in name:
            return make_account(*parts)
    return make_user(name)


def get_identities(subject: Subject) -> tuple[Identity, ...]:
    kind, name, namespace = parse_user_name(subject.name) if subject.kind == "User" else subject
    if kind == "ServiceAccount":
        return ((*ACCOUNTS, namespace) if name == "*" else (*ACCOUNTS, namespace, name),)
    if name == "*":
        return AUTHENTICATED, ANONYMOUS
    if kind == "User":
        if name == "system:anonymous":
            return (ANONYMOUS,)
        return ((*NODES, name) if name.startswith(NODE_USER_PREFIX) else (*AUTHENTICATED, f"User {name}"),)
    if name.startswith(ACCOUNT_GROUP_PREFIX) and name.count(":") == 2:
        return ((*ACCOUNTS, name.removeprefix(ACCOUNT_GROUP_PREFIX)),)
    return (_GROUPS.get(name, (*AUTHENTICATED, f"Group {name}")),)


def get_ancestry(identity: Identity) -> list[Identity]:
    """Return `identity` and its ancestors, root first."""
    return [identity[:depth] for depth in range(1, len(identity) + 1)]


def get_named_kind(identity: Identity) -> str:
    """Return "User" or "Group" for an identity that the authenticator defines, and "" for a built-in one."""
    return identity[1].partition(" ")[0] if len(identity) == 2 and " " in identity[1] else ""


def identity_to_subject(identity: Identity) -> Subject:
    if identity in _GROUP_NAMES:
        return make_group(_GROUP_NAMES[identity])
    if identity[:2] == ACCOUNTS:
        return make_account(*identity[2:])
    if identity[:2] == NODES:
        return make_user(identity[2])
    kind, _, name = identity[1].partition(" ")
    return Subject(kind, name)


def impersonate_user(name: str, groups: tuple[str, ...] = ()) -> User:
    """Build the user for `kubectl --as`. Mirrors apiserver/pkg/endpoints/filters/impersonation.go."""
    if not groups and (namespace := parse_user_name(name).namespace):
        groups = ("system:serviceaccounts", ACCOUNT_GROUP_PREFIX + namespace)
    if name == "system:anonymous" or "system:unauthenticated" in groups:
        return User(name, tuple(dict.fromkeys((*groups, "system:unauthenticated"))))
    return User(name, tuple(dict.fromkeys((*groups, "system:authenticated"))))
