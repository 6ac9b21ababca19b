"""A command's `--help`. Typer's own puts an argument's Python type beside it, and brackets around its brackets."""

from typing import Any

from typer.core import TyperArgument, TyperCommand


class Command(TyperCommand):
    """Shows each argument as its metavar."""

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return ["[OPTIONS]", *(name for name, _ in self._get_argument_rows())]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        options = [param.get_help_record(ctx) for param in self.get_params(ctx) if not isinstance(param, TyperArgument)]
        for title, rows in (("Arguments", self._get_argument_rows()), ("Options", list(filter(None, options)))):
            if rows:
                with formatter.section(title):
                    formatter.write_dl(rows)

    def _get_argument_rows(self) -> list[tuple[str, str]]:
        arguments = (param for param in self.params if isinstance(param, TyperArgument))
        return [(argument.metavar or str(argument.name).upper(), argument.help or "") for argument in arguments]
