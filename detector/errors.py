class UserError(Exception):
    """A mistake that the user can mend. Shown as its message alone, with exit status 2."""
