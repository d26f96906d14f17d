"""The one exception that the command lines print without a traceback."""


class UserError(Exception):
    """A problem that the user can cure. The message names the cause and the cure."""
