"""From the entries of a timeline to incidents. No I/O and no clock."""
