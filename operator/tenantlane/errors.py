"""The base class of the errors that are shown to users as a message, without a traceback."""


class ToolError(Exception):
    """An operation failed. The message states the cause."""
