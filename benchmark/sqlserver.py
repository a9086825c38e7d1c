"""Measures Wakeline's own CPU and memory for a backlog of SQL Server changes, from the stand-in to a file.

cargo build --release -p wakeline -p wakeline-standin
pip install mssql-python
python3 benchmark/sqlserver.py target/release/wakeline target/release/wakeline-standin
"""

import argparse
import collections
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from urllib.parse import unquote, urlsplit

import mssql_python

TABLE = """CREATE TABLE dbo.orders (
    id bigint PRIMARY KEY, customer int, status varchar(12), total decimal(12,2), placed datetime2(6),
    paid bit, weight float, reference uniqueidentifier, city nvarchar(40), note nvarchar(200))"""
INSERT = """INSERT orders SELECT value, value % 5000, 'new', value / 100.0, DATEADD(second, value, '2027-01-02'),
    0, value / 7e0, NEWID(), N'Zürich', CONCAT(N'Leave it with the neighbour at number ', value)
    FROM GENERATE_SERIES({0}, {1})"""
UPDATE = "UPDATE orders SET status = 'paid', paid = 1 WHERE id >= {0} AND id <= {1}"
DELETE = "DELETE orders WHERE id >= {0} AND id <= {1}"
CONFIGURATION = """[source.shop]
url = "{0}"
capture = ["dbo.orders"]
jobs.pollinginterval = 1

[pipeline.audit]
source = "shop"
sink = "file:changes.jsonl"
"""
TRANSACTION = 100
# The operation in events, its statement, and its tenths of all changes.
MIX = [("c", INSERT, 6), ("u", UPDATE, 3), ("d", DELETE, 1)]


def measure(wakeline: Path, url: str, folder: Path, changes: int, runs: int) -> None:
    parts = urlsplit(url)
    login = f"UID={parts.username};PWD={unquote(parts.password or '')};TrustServerCertificate=yes"
    cursor = mssql_python.connect(f"Server=127.0.0.1,{parts.port};Database=app;{login}", autocommit=True).cursor()
    cursor.execute(TABLE)
    start = folder / "start"
    start.mkdir()
    (start / "wakeline.toml").write_text(CONFIGURATION.format(url))
    run = [str(wakeline), "run", "--once", "--only", "relay"]
    for command in ([str(wakeline), "apply", "--yes"], run):
        subprocess.run(command, cwd=start, check=True, stdout=subprocess.DEVNULL)
    for _, statement, tenths in MIX:
        for first in range(0, changes * tenths // 10, TRANSACTION):
            cursor.execute(statement.format(first + 1, first + TRANSACTION))
    cursor.execute("EXEC standin.run_capture")

    # Each run starts from the same checkpoint, in the same place.
    saved = shutil.copytree(start, folder / "saved")
    for _ in range(runs):
        shutil.rmtree(start)
        shutil.copytree(saved, start)
        began = time.monotonic()
        _, status, usage = os.wait4(subprocess.Popen(run, cwd=start, stderr=subprocess.DEVNULL).pid, 0)
        seconds = time.monotonic() - began
        with (start / "changes.jsonl").open() as events:
            counts = collections.Counter(line.split('"op":"', 1)[1][0] for line in events)
        if status != 0 or counts != {op: changes * tenths // 10 for op, _, tenths in MIX}:
            sys.exit(f"the run ended with status {status} and these events: {dict(counts)}")
        cpu = usage.ru_utime + usage.ru_stime
        print(
            f"{changes} changes: {cpu:.2f} s of CPU ({changes / cpu:.0f} a second), "
            f"{usage.ru_maxrss / 1024:.0f} MB at most, {seconds:.1f} s with the stand-in's share"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("wakeline", type=Path)
    parser.add_argument("standin", type=Path)
    parser.add_argument("--changes", type=int, default=1_000_000, help="a multiple of 1000")
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as folder,
        subprocess.Popen([options.standin], stdout=subprocess.PIPE, text=True) as server,
    ):
        try:
            assert server.stdout
            url = server.stdout.readline().split()[1]
            measure(options.wakeline.resolve(), url, Path(folder), options.changes, options.runs)
        finally:
            server.kill()


if __name__ == "__main__":
    main()
