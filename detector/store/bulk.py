"""Updates of many rows, which one row that the database refuses must not stop."""

import sqlalchemy as sa
from sqlalchemy import Connection

from detector.store.database import is_data_fault


def update_where_accepted(connection: Connection, update: sa.Update) -> None:
    """Runs the update, and passes over each row that is refused.

    Nothing is reported: such a row fails again, alone, when it is next worked on.
    """
    if _is_accepted(connection, update):
        return
    key = list(update.table.primary_key)
    assert update.whereclause is not None
    concerned = sa.select(*key).where(update.whereclause).order_by(*key)
    for row in connection.execute(concerned).all():
        _is_accepted(connection, update.where(sa.tuple_(*key) == tuple(row)))


def _is_accepted(connection: Connection, update: sa.Update) -> bool:
    try:
        with connection.begin_nested():
            connection.execute(update)
    except sa.exc.DBAPIError as error:
        if not is_data_fault(error):
            raise
        return False
    return True
