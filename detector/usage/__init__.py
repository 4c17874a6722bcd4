"""Which calls succeeded, which were denied, and in which minutes."""
