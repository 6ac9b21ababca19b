"""Output of `explain`."""

from tenantlane.apf.meta import Json
from tenantlane.cli.output.tables import Section, merge_rows, print_section
from tenantlane.cli.output.terminal import print_heading, print_json, print_message, print_verbatim
from tenantlane.text import pluralize


def print_explanation(explanation: Json, output: str) -> None:
    if output == "json":
        print_json(explanation)
        return
    request = explanation["request"]
    resource_or_path = request.get("path") or ".".join(filter(None, (request["resource"], request["apiGroup"])))
    scope = "" if "path" in request else f" in {request['namespace']}" if request["namespace"] else ", cluster-wide"
    print_message(f"Request:  {request['verb']} {resource_or_path}{scope}")
    print_message(f"User:     {explanation['user']} (groups: {', '.join(explanation['groups'])})")
    if explanation["flowSchema"] is None:
        print_message("This request is long-running, so it bypasses APF.", bold=True)
        return
    print_message(f"Schema:   {explanation['flowSchema']} (precedence {explanation['precedence']})", bold=True)
    caveat = ", unless the user is in one of the groups below" * bool(explanation["otherGroups"])
    print_message(f"Level:    {explanation['priorityLevel']}{caveat}", bold=True)
    if explanation["defaultLane"]:
        print_message(f"Reason:   {explanation['defaultLane']}")
    _print_seats(explanation)
    if explanation["seats"]:
        _print_queues(explanation)
    if rows := [(other["group"], other["priorityLevel"]) for other in explanation["otherGroups"]]:
        title = "Groups that take precedence (give the user's with --as-group; `kubectl auth whoami` lists them)"
        print_section(Section(title, ("~GROUP", "LEVEL"), merge_rows(rows)))
    if explanation["nearMisses"]:
        print_heading("Near misses")
    for miss in explanation["nearMisses"]:
        print_message(f"  {miss['flowSchema']} ({miss['precedence']}) {miss['reason']}")


def _print_seats(explanation: Json) -> None:
    seats, server = explanation["seats"], explanation["serverSeats"]
    if seats is None:
        print_message("Seats:    no limit")
        return
    upper = "unlimited" if seats["upper"] >= server["total"] + seats["nominal"] else seats["upper"]
    print_message(
        f"Seats:    {seats['nominal']} of the server's {server['total']} ({server['source']}); "
        f"minimum {seats['lower']}, maximum {upper}"
    )


def _print_queues(explanation: Json) -> None:
    flow, queuing = explanation["flow"], explanation["queuing"]
    print_message(
        f"Flow:     {flow['distinguisher'] or '(cluster-wide)'}, {flow['by']}"
        if flow["by"]
        else "Flow:     one for the schema"
    )
    if queuing is None:
        print_message("Queues:   none, so a request that finds no seat gets a 429")
        return
    print_message(f"Queues:   {queuing['handSize']} of {queuing['queues']}, each {queuing['queueLengthLimit']} long")
    probabilities = ", ".join(
        f"{pluralize(c['heavyFlows'], 'heavy flow')}: {c['chance'] * 100:.2g}%" for c in explanation["collisions"]
    )
    print_message(f"Overlap:  the probability of sharing every queue with {probabilities}".replace("1e+02", "100"))


def print_uid(explanation: Json, output: str) -> None:
    if output == "json":
        print_json(explanation)
        return
    routes = f", which routes to {explanation['priorityLevel']}" if explanation["flowSchema"] else ""
    print_message(f"{explanation['kind']} {explanation['name']}{routes}", bold=True)
    if "seats" in explanation:
        _print_seats(explanation)
    print_heading("Next steps")
    for step in explanation["next"]:
        print_message(step["text"])
        print_verbatim(f"  {step['command']}")
    print_message(
        "If the level is not full, read the 429's message: a cold watch cache and a blocked eviction give one too."
    )
