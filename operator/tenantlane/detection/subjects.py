"""Parses and formats the subject of a fence: `batch/runner`, `batch/*`, or a user name."""

import re
import shlex
from collections.abc import Sequence

from tenantlane.apf.identity import (
    ACCOUNT_GROUP_PREFIX,
    ACCOUNT_USER_PREFIX,
    get_ancestry,
    get_identities,
    identity_to_subject,
    parse_user_name,
)
from tenantlane.apf.names import is_dns_label, is_dns_subdomain
from tenantlane.apf.objects import Subject, make_account, make_group
from tenantlane.errors import ToolError

SYSTEM_READS_FLAG = "--system-reads"
_MAX_NAME_LENGTH = 512
_ACCOUNT_PATTERN = re.compile(r"[\w*-]*(/[\w*.-]*)+")
_SYNTAX_HINT = "Give NAMESPACE/ACCOUNT, NAMESPACE/* or a user's name"


def parse_client_subject(text: str) -> Subject:
    """Parse a user name or NAMESPACE/ACCOUNT."""
    namespace, _, name = text.partition("/")
    return (
        make_account(namespace, name) if is_dns_label(namespace) and is_dns_subdomain(name) else parse_user_name(text)
    )


def get_user_name(subject: Subject) -> str:
    return f"{ACCOUNT_USER_PREFIX}{subject.namespace}:{subject.name}" if subject.namespace else subject.name


def parse_subject(text: str, *, literal: bool = False) -> Subject:
    """Parse a command-line argument, and reject one that no client can match. With `literal`, it is a user name."""
    if text.startswith(ACCOUNT_USER_PREFIX):
        namespace, _, name = text.removeprefix(ACCOUNT_USER_PREFIX).partition(":")
        return _parse_account(text, namespace, name)
    if not literal:
        if _ACCOUNT_PATTERN.fullmatch(text):
            namespace, _, name = text.partition("/")
            return _parse_account(text, namespace, name)
        if text.startswith(ACCOUNT_GROUP_PREFIX):
            return parse_group(text)
        if text.strip() and ("*" in text or text != text.strip()):
            raise ToolError(
                f"{text!r} would match only a user of exactly that name. {_SYNTAX_HINT}, or add --user if it is one."
            )
    return parse_user_name(_validate_name(text))


def parse_group(text: str) -> Subject:
    if text.startswith(ACCOUNT_GROUP_PREFIX):
        return _parse_account(text, text.removeprefix(ACCOUNT_GROUP_PREFIX), "*")
    if text != "*" and ("*" in text or text != text.strip()):
        raise ToolError(f"{text!r} would match only a group of exactly that name. Give each group with --group.")
    return make_group(_validate_name(text))


def _validate_name(text: str) -> str:
    if not text.strip() or len(text) > _MAX_NAME_LENGTH or re.search("[\ud800-\udfff]", text):
        raise ToolError(f"a subject is empty, not UTF-8, or longer than {_MAX_NAME_LENGTH} characters. {_SYNTAX_HINT}.")
    return text


def _parse_account(text: str, namespace: str, name: str) -> Subject:
    if is_dns_label(namespace) and (name == "*" or is_dns_subdomain(name)):
        return make_account(namespace, name)
    hint = "" if text.startswith("system:") else ", or add --user if it is a user's"
    raise ToolError(f"no ServiceAccount can have the name {text!r}. {_SYNTAX_HINT}{hint}.")


def normalize_subject(subject: Subject) -> Subject:
    """The canonical form of an account, which a schema may also name as a user, or as its namespace's group."""
    return subject if subject.name == "*" else identity_to_subject(get_identities(subject)[0])


def includes_subject(outer: Subject, subject: Subject) -> bool:
    """Judged by names alone: only the authenticator knows the members of a group."""
    return get_identities(outer)[0] in get_ancestry(get_identities(subject)[0])


def has_overlap(first: Subject, second: Subject) -> bool:
    return includes_subject(first, second) or includes_subject(second, first)


def format_subject(subject: Subject) -> str:
    """For display only: a user name can look like an account, so code passes the Subject."""
    if subject.kind == "Group":
        return f"group {subject.name}"
    return f"{subject.namespace}/{subject.name}" if subject.namespace else subject.name


def format_command(verb: str, subject: Subject, flags: Sequence[str] = ()) -> str:
    """A shell-quoted `contain` or `release` command line that names exactly `subject`."""
    if subject.kind == "Group":
        return shlex.join(["tenantlane", verb, f"--group={subject.name}", *flags])
    name = format_subject(subject)
    try:
        literal = [] if parse_subject(name) == subject else ["--user"]
    except ToolError:
        literal = ["--user"]
    arguments = [*flags, *literal, "--", name] if name.startswith("-") else [name, *literal, *flags]
    return shlex.join(["tenantlane", verb, *arguments])
