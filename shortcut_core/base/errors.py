"""The one exception that the command lines print without a traceback."""


class UserError(Exception):
    """A problem that the user can cure. The message names the cause and the cure."""


def first_line(error: BaseException) -> str:
    """The start of a library's long message, to quote in a UserError."""
    return next(iter(str(error).strip().splitlines()), type(error).__name__)[:200]
