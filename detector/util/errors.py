"""The errors that are shown to the user, and a line for any other."""


class UserError(Exception):
    """A mistake that the user can mend. Shown as its message alone, with exit status 2."""


class NotFoundError(UserError):
    """What was asked for is not known: an id, or a subject."""


class ConflictError(UserError):
    """What was asked for has been done already."""


def describe_error(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return f"{type(error).__name__}: {error}".removesuffix(": ")
