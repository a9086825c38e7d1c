"""Prints a table as Microsoft's own driver reads it, in the JSON forms of Wakeline's events.

Usage: microsoft_driver.py CONNECTION_STRING TABLE
"""

import base64
import datetime
import decimal
import json
import struct
import sys
import uuid

import mssql_python


def expression(name: str, kind: str) -> str:
    if kind == "hierarchyid":
        return f"{name}.ToString()"
    if kind in ("geometry", "geography"):
        return f"N'SRID=' + CAST({name}.STSrid AS nvarchar(12)) + N';' + {name}.ToString()"
    return name


def clock(value: datetime.time | datetime.datetime, nanoseconds: int) -> str:
    whole = value.replace(microsecond=0, tzinfo=None).isoformat()
    offset = value.replace(microsecond=0).isoformat().removeprefix(whole)
    fraction = f".{value.microsecond * 1000 + nanoseconds % 1000:09}".rstrip("0").rstrip(".")
    return whole + fraction + offset.replace("+00:00", "Z")


def canonical(value: object, kind: str, nanoseconds: int) -> object:
    match value:
        case None:
            return None
        case datetime.datetime() | datetime.time():
            return clock(value, nanoseconds)
        case decimal.Decimal():
            return f"{value:f}"
        case bytes():
            return base64.b64encode(value).decode()
        case float() if kind == "real":
            shortest = (float(f"{value:.{digits}g}") for digits in range(1, 10))
            return next(short for short in shortest if struct.pack("f", short) == struct.pack("f", value))
        case datetime.date() | uuid.UUID():
            return str(value)
        case _:
            return str(value) if kind == "sql_variant" else value


def main(connection: str, table: str) -> None:
    cursor = mssql_python.connect(connection, autocommit=True).cursor()
    cursor.execute(
        f"SELECT name, TYPE_NAME(user_type_id) FROM sys.columns WHERE object_id = OBJECT_ID('{table}') ORDER BY column_id"
    )
    rows: dict[int, dict[str, object]] = {}
    for name, kind in [(row[0], row[1]) for row in cursor.fetchall()]:
        # Python's times stop at microseconds, so the seventh digit is asked for apart.
        rest = f"DATEPART(nanosecond, {name})" if kind in ("time", "datetime2", "datetimeoffset") else "0"
        cursor.execute(f"SELECT id, {rest}, {expression(name, kind)} FROM {table} ORDER BY id")
        for row in cursor.fetchall():
            rows.setdefault(row[0], {})[name] = canonical(row[2], kind, row[1])
    json.dump(list(rows.values()), sys.stdout)


if __name__ == "__main__":
    main(*sys.argv[1:])
