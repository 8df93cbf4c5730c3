"""PostgreSQL with pgvector, started here on a private Unix socket, with HNSW and a B-tree on each field."""

import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager

import psycopg
from pgvector.psycopg import register_vector

from .data import DIMENSIONS, FIELDS, SCOPES, WHOLE, K
from .measuring import call_rate, steps, sweep, timed

SETTINGS = {
    "listen_addresses": "''",
    "port": 5432,
    "shared_buffers": "2GB",
    "maintenance_work_mem": "2GB",
    "work_mem": "64MB",
    "max_wal_size": "8GB",
    "random_page_cost": 1.1,
    "jit": "off",
}


@contextmanager
def server(programs):
    """Yield a connection. The files are in the temporary folder, which an unprivileged user can reach."""
    pg_ctl = shutil.which("pg_ctl", path=programs)
    if pg_ctl is None:
        raise SystemExit("pg_ctl was not found. Put PostgreSQL's programs on PATH, or give --postgres FOLDER.")
    with tempfile.TemporaryDirectory() as folder:
        user = {}
        if os.geteuid() == 0:
            shutil.chown(folder, "nobody")
            user = {"user": "nobody", "group": 65534, "extra_groups": []}

        def control(*arguments):
            subprocess.run([os.path.realpath(pg_ctl), "-s", "-D", "data", *arguments], cwd=folder, check=True, **user)

        control("initdb", "-o", "-U bench -A trust -E UTF8 --no-locale --no-sync")
        flags = " ".join(f"-c {name}={value}" for name, value in SETTINGS.items())
        control("start", "-l", "log", "-o", f"{flags} -k '{folder}'")
        try:
            with psycopg.connect(host=folder, port=5432, user="bench", dbname="postgres", autocommit=True) as db:
                yield db
        finally:
            control("stop", "-m", "immediate")


def measure(data, folder, options):
    yield "about", "HNSW (m 16, ef_construction 64) with iterative scans, or an exact scan; B-trees; a Unix socket"
    with server(options.postgres) as db:
        db.execute("CREATE EXTENSION vector")
        register_vector(db)
        fields = ", ".join(f"{field} int" for field in FIELDS)
        db.execute(f"CREATE TABLE items (id int, body text, embedding vector({DIMENSIONS}), {fields})")
        db.execute("ALTER TABLE items ALTER embedding SET STORAGE PLAIN")

        def record(row):
            return (row, data.texts[row], data.vectors[row], *(int(data.fields[field][row]) for field in FIELDS))

        def load():
            with db.cursor().copy("COPY items FROM STDIN (FORMAT BINARY)") as copy:
                copy.set_types(["int4", "text", "vector", *["int4"] * len(FIELDS)])
                for row in range(data.rows):
                    copy.write_row(record(row))
            db.execute("CREATE INDEX ON items USING hnsw (embedding vector_ip_ops)")
            for field in FIELDS:
                db.execute(f"CREATE INDEX ON items ({field})")
            db.execute("VACUUM ANALYZE items")

        yield "load_s", timed(load)
        yield "disk_bytes", db.execute("SELECT pg_total_relation_size('items')").fetchone()[0]
        db.execute("SET hnsw.iterative_scan = relaxed_order")

        def searcher(setting):
            db.execute(f"SET hnsw.ef_search = {setting.get('ef_search', 40)}")
            db.execute("DISCARD PLANS")
            # Adding zero hides the order from the planner, so that it cannot choose HNSW.
            order = "(embedding <#> %b) + 0" if "scan" in setting else "embedding <#> %b"

            def search(vector, scope, value):
                where, values = ("", ()) if scope == WHOLE else (f"WHERE {scope} = %s", (value,))
                query = f"SELECT id, body FROM items {where} ORDER BY {order} LIMIT {K}"
                return db.execute(query, (*values, vector), prepare=True).fetchall()

            return search

        ladders = [[{"scan": True}], [{"ef_search": ef} for ef in steps(K, 1000)]]
        for scope in SCOPES:
            yield scope, sweep(data, scope, ladders, searcher, lambda found: [row for row, _ in found])
        insert = f"INSERT INTO items VALUES (%s, %s, %b{', %s' * len(FIELDS)})"
        yield "writes", call_rate(lambda number: db.execute(insert, record(number % data.rows)))
