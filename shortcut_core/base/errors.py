"""The one exception that the command lines print without a traceback."""


class UserError(Exception):
    """A problem that the user can fix. The message says what is wrong and how to fix it."""


def first_line(error: BaseException) -> str:
    """Returns the first line of a library's long message, to quote in a UserError."""
    return next(iter(str(error).strip().splitlines()), type(error).__name__)[:200]
