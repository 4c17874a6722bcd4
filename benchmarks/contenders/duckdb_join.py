"""DuckDB on one thread, doing only the join of a delete with a failed put. Prints the roles.

It is given the schema, so it samples nothing and builds only the five fields that it needs. Of
trail files, it skips those that name neither call, and opens the requests of those two alone.
Nearly all that is left is reading: the same query without any parsing is about an eighth faster.
"""

import json
import sys
from pathlib import Path

import duckdb

FIELDS = {
    "eventName": "VARCHAR",
    "eventTime": "VARCHAR",
    "errorCode": "VARCHAR",
    "recipientAccountId": "VARCHAR",
    "requestParameters": "JSON",
}

path = Path(sys.argv[1])
if path.is_dir():
    # Several times quicker on small files than `read_json` with a list column.
    shape = json.dumps({"Records": [FIELDS]})
    events = f"""
        SELECT unnest(json_transform(json, '{shape}').Records, max_depth := 2)
        FROM read_json_objects('{path}/**/*.json.gz', format = 'unstructured',
                               hive_partitioning = false)
        WHERE contains(json, 'RolePolicy"')"""
else:
    # Here it is slower to search each line's text first.
    events = f"FROM read_json('{path}', columns = {FIELDS}, format = 'newline_delimited')"

query = f"""
    WITH calls AS MATERIALIZED (
        SELECT eventName, eventTime::TIMESTAMP AS moment, errorCode, recipientAccountId AS account,
               requestParameters->>'roleName' AS role, requestParameters->>'policyName' AS policy
        FROM ({events})
        WHERE eventName IN ('DeleteRolePolicy', 'PutRolePolicy'))
    SELECT DISTINCT role
    FROM calls AS removal JOIN calls AS put USING (account, role, policy)
    WHERE removal.eventName = 'DeleteRolePolicy' AND removal.errorCode IS NULL
      AND put.eventName = 'PutRolePolicy' AND put.errorCode IS NOT NULL
      AND put.moment BETWEEN removal.moment AND removal.moment + INTERVAL 15 MINUTE"""
for (role,) in duckdb.connect(config={"threads": 1}).sql(query).fetchall():
    print(role)
