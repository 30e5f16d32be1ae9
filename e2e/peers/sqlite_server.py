"""A database's MCP server on stdio, with one tool that takes SQL: `sqlite_server.py FILE`."""

import json
import sqlite3
import sys

from stdio_shop import Json, send

SCHEMA = {"type": "object", "properties": {"sql": {"type": "string"}}, "required": ["sql"]}


def execute(sql: str) -> Json:
    try:
        with sqlite3.connect(sys.argv[1]) as database:
            cursor = database.execute(sql)
            names = [column[0] for column in cursor.description or []]
            rows = [dict(zip(names, row, strict=True)) for row in cursor]
    except sqlite3.Error as error:
        return {"content": [{"type": "text", "text": str(error)}], "isError": True}
    data = {"rows": rows} if names else {"rows_changed": cursor.rowcount}
    return {"content": [{"type": "text", "text": json.dumps(data)}]}


def answer(request: Json) -> Json:
    if request["method"] == "initialize":
        server = {"name": "sqlite", "version": "1"}
        return {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": server}
    if request["method"] == "tools/list":
        return {"tools": [{"name": "execute_sql", "inputSchema": SCHEMA, "annotations": {"readOnlyHint": False}}]}
    return execute(request["params"]["arguments"]["sql"])


for line in sys.stdin:
    if "id" in (request := json.loads(line)):
        send({"id": request["id"], "result": answer(request)})
