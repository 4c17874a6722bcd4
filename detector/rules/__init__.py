"""The rule format, its loading, and the selection of the calls that rules care about."""
