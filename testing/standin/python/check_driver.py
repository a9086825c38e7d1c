"""Checks the stand-in's bytes with Microsoft's driver: check_driver.py PATH_TO_WAKELINE_STANDIN."""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from urllib.parse import urlsplit
from uuid import UUID

import mssql_python

ACCESS_TOKEN = 1256
GUID = "00112233-4455-6677-8899-aabbccddeeff"
INDIA = timezone(timedelta(hours=5, minutes=30))

# A column's type, a literal for it, and what the driver must read.
VALUES: list[tuple[str, str, object]] = [
    ("bit", "1", True),
    ("tinyint", "255", 255),
    ("smallint", "-32768", -32768),
    ("int", "-2147483648", -(2**31)),
    ("bigint", "9223372036854775807", 2**63 - 1),
    ("real", "1.5", 1.5),
    ("float", "-1.25e300", -1.25e300),
    ("smallmoney", "-214748.3648", Decimal("-214748.3648")),
    ("money", "922337203685477.5807", Decimal("922337203685477.5807")),
    ("decimal(5,2)", "-1.005", Decimal("-1.01")),
    ("decimal(38,10)", "9" * 28 + "." + "9" * 10, Decimal("9" * 28 + "." + "9" * 10)),
    ("date", "'0001-01-01'", date(1, 1, 1)),
    ("time(3)", "'23:59:59.999'", time(23, 59, 59, 999000)),
    ("smalldatetime", "'2079-06-06 23:59'", datetime(2079, 6, 6, 23, 59)),
    ("datetime", "'1753-01-01 00:00:00.002'", datetime(1753, 1, 1, 0, 0, 0, 3000)),
    ("datetime2(7)", "'9999-12-31 23:59:59.999999'", datetime.max),
    ("datetimeoffset(0)", "'2024-02-29 01:02:03 +05:30'", datetime(2024, 2, 29, 1, 2, 3, tzinfo=INDIA)),
    ("uniqueidentifier", f"'{GUID}'", UUID(GUID)),
    ("char(4)", "'ab'", "ab  "),
    ("varchar(10) COLLATE Cyrillic_General_CI_AS", "N'Привет'", "Привет"),
    ("varchar(10) COLLATE Japanese_CI_AS", "N'日本語'", "日本語"),
    ("nchar(3)", "N'é'", "é  "),
    ("nvarchar(10)", "N'a😀'", "a😀"),
    ("varchar(max)", "REPLICATE(CAST('x' AS varchar(max)), 20000)", "x" * 20000),
    ("nvarchar(max)", "REPLICATE(CAST(N'ж' AS nvarchar(max)), 20000)", "ж" * 20000),
    ("text", "'old'", "old"),
    ("ntext", "N'älter'", "älter"),
    ("xml", "N'<a>1</a>'", "<a>1</a>"),
    ("binary(3)", "0x01", b"\x01\0\0"),
    ("varbinary(max)", "0x00FF", b"\0\xff"),
    ("image", "0xCAFE", b"\xca\xfe"),
    ("sql_variant", "CAST(12.50 AS decimal(4,2))", Decimal("12.50")),
    ("sql_variant", "N'text'", "text"),
    ("sql_variant", "7", 7),
    ("hierarchyid", "'/1/2/'", b"\x5b\x40"),
    ("geometry", "'POINT (1 2)'", bytes.fromhex("00000000010C000000000000F03F0000000000000040")),
]

PARAMETERS: list[object] = [
    True,
    2**40,
    1.5,
    "ж" * 5000,
    b"\0\1",
    date(2024, 2, 29),
    datetime(2024, 2, 29, 1, 2, 3, 456789),
    UUID(GUID),
]


def expect(what: str, found: object, wanted: object) -> None:
    if found != wanted:
        sys.exit(f"{what}: read {found!r:.200}, wanted {wanted!r:.200}")


@contextmanager
def stand_in(binary: str) -> Iterator[tuple[str, str]]:
    """Runs two nodes in a group, and gives the listener's connection string and a sign-in for it."""
    with subprocess.Popen([binary, "--nodes", "2", "--group", "ag"], stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout is not None
            url = urlsplit(next(line for line in process.stdout if line.startswith("listener")).split()[1])
            yield f"Server=127.0.0.1,{url.port};Database=app;TrustServerCertificate=yes", f";UID=sa;PWD={url.password}"
        finally:
            process.terminate()


def check_values(cursor: mssql_python.Cursor) -> None:
    for number, (kind, literal, wanted) in enumerate(VALUES):
        table = f"t{number}"
        cursor.execute(f"CREATE TABLE {table} (id int PRIMARY KEY, v {kind} NULL)")
        cursor.execute(f"EXEC sys.sp_cdc_enable_table 'dbo', '{table}', @role_name = NULL")
        cursor.execute(f"INSERT {table} VALUES (1, {literal}), (2, NULL)")
        cursor.execute("EXEC standin.run_capture")
        for source in (table, f"cdc.dbo_{table}_CT"):
            rows = cursor.execute(f"SELECT v FROM {source} ORDER BY id").fetchall()
            expect(f"{kind} in {source}", [row[0] for row in rows], [wanted, None])
    for value in PARAMETERS:
        expect("a parameter", cursor.execute("SELECT ?", value).fetchall()[0][0], value)


def check_transactions(address: str) -> None:
    with mssql_python.connect(address) as connection:
        cursor = connection.cursor()
        cursor.execute("INSERT t0 VALUES (3, 0)")
        connection.rollback()
        cursor.execute("INSERT t0 VALUES (4, 0)")
        connection.commit()
        expect("committed keys", [row[0] for row in cursor.execute("SELECT id FROM t0").fetchall()], [1, 2, 4])
        try:
            cursor.execute("INSERT t0 VALUES (4, 0)")
            sys.exit("a duplicate key was accepted")
        except mssql_python.IntegrityError:
            connection.rollback()


def check_cancelling(address: str) -> None:
    with mssql_python.connect(address, autocommit=True) as connection:
        connection.timeout = 1
        cursor = connection.cursor()
        try:
            cursor.execute("WAITFOR DELAY '00:10:00'")
            sys.exit("a wait outlived its timeout")
        except mssql_python.OperationalError:
            expect("a query after cancelling", cursor.execute("SELECT 1").fetchall()[0][0], 1)


def ask(connection: mssql_python.Connection, sql: str) -> object:
    """The first value that a query gives, or the text of its error."""
    try:
        return connection.cursor().execute(sql).fetchall()[0][0]
    except mssql_python.Error as error:
        return str(error)


def check_routing(address: str) -> None:
    for intent, node in (("ReadWrite", "node1"), ("ReadOnly", "node2")):
        with mssql_python.connect(f"{address};ApplicationIntent={intent}", autocommit=True) as connection:
            expect(f"the node for {intent}", ask(connection, "SELECT @@SERVERNAME"), node)


def check_token_and_permissions(server: str, sign_in: str) -> None:
    with mssql_python.connect(server + sign_in, autocommit=True) as owner:
        owner.cursor().execute("EXEC standin.add_token 'abc', 'reader' CREATE USER reader GRANT SELECT ON t1 TO reader")
    token = "abc".encode("utf-16-le")
    attributes: dict[int, int | str | bytes] = {ACCESS_TOKEN: len(token).to_bytes(4, "little") + token}
    with mssql_python.connect(server, autocommit=True, attrs_before=attributes) as reader:
        expect("the token's login", ask(reader, "SELECT SUSER_SNAME()"), "reader")
        expect("a granted table", ask(reader, "SELECT COUNT(*) FROM t1"), 2)
        expect("the tables in sight", ask(reader, "SELECT COUNT(*) FROM sys.tables"), 1)
        expect("another table's low end", ask(reader, "SELECT sys.fn_cdc_get_min_lsn('dbo_t2')"), bytes(10))
        for sql in ("SELECT * FROM t2", "DELETE t1", "SELECT * FROM msdb.dbo.sysjobs"):
            expect(sql, "permission was denied" in str(ask(reader, sql)), True)


def main() -> None:
    with stand_in(sys.argv[1]) as (server, sign_in):
        address = server + sign_in
        with mssql_python.connect(address, autocommit=True) as connection:
            connection.cursor().execute("EXEC sys.sp_cdc_enable_db")
            check_values(connection.cursor())
        check_transactions(address + ";Encrypt=no")
        check_cancelling(address)
        check_routing(address)
        check_token_and_permissions(server, sign_in)
    print(f"Microsoft's driver agrees on {len(VALUES)} values and {len(PARAMETERS)} parameters.")


if __name__ == "__main__":
    main()
