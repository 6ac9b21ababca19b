"""The command registry. A command's module is imported only when it is run, so that `--help` is fast."""

import keyword
from importlib import import_module
from typing import Any

import typer
from typer.core import TyperCommand, TyperGroup

from tenantlane.cli.help import Command

SUMMARIES = {
    "run": "Run the operator.",
    "demo": "Flood a real local control plane, watch the operator fence the flood, and detect two misconfigurations.",
    "lint": "Find silent APF misconfigurations in files or in a cluster.",
    "render": "Print the priority levels and FlowSchemas generated from lanes.",
    "explain": "Explain how a request is classified, or classify the requests of an audit log.",
    "plan": "Show what applying files would do to seats, routing, the budget and the findings.",
    "usage": "Report usage by client from audit logs, and suggest lane sizes.",
    "import": "Print a hand-written FlowSchema and its level as a TenantLane. Nothing is applied.",
    "triage": "Diagnose an incident: its cause, the responsible client, and the recommended action.",
    "top": "Watch levels and clients in a live table. Ctrl-C exits.",
    "contain": "Fence each subject into a lane of 1 share, at once, with or without the operator.",
    "release": "Undo contain: remove these fences, and nothing else.",
    "incidents": "List the active fences and the recorded incidents, or print one incident's timeline.",
}
"""Command NAME is the function NAME in the module commands.NAME."""


class LazyCommandGroup(TyperGroup):
    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        for name, summary in SUMMARIES.items():
            self.add_command(TyperCommand(name, short_help=summary))

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        name, placeholder, remaining_args = super().resolve_command(ctx, args)
        return name, _load_command(name) if name else placeholder, remaining_args


def _load_command(name: str) -> Any:
    identifier = f"{name}_" if keyword.iskeyword(name) else name
    app = typer.Typer(rich_markup_mode=None, add_completion=False)
    app.command(name, cls=Command)(getattr(import_module(f"tenantlane.cli.commands.{identifier}"), identifier))
    return typer.main.get_command(app)
