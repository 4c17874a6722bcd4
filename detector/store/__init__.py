"""Schema, migrations and queries, the same for SQLite and PostgreSQL."""
