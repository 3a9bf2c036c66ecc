"""A table unlike the customers: text keys, decimals, dates and long text, with skewed changes in gzipped CSV."""

import time
from pathlib import Path

import duckdb

from workload import START, Workload

FEED = """format = "rows"
time = "changed_at"
types = { price = "decimal(10,2)", cost = "decimal(12,4)", weight = "decimal(8,3)", launched = "date", stock = "bigint" }"""
FILES = 60


def product(edit: str) -> str:
    """The columns of product `c` after the change `edit`."""
    return f"""
        'SKU-' || upper(left(md5(c::VARCHAR), 4)) || '-' || c AS sku,
        'Product ' || hash(c) % 90000 || ' in ' || ['oak', 'steel', 'linen', 'glass'][1 + c % 4] AS title,
        'Department ' || hash(c + 1) % 400 AS category,
        ((hash(c + {edit}) % 99999) / 100)::DECIMAL(10, 2) AS price,
        ((hash(c + 2) % 9999999) / 10000)::DECIMAL(12, 4) AS cost,
        ((hash(c + 3) % 99999) / 1000)::DECIMAL(8, 3) AS weight,
        DATE '2015-01-01' + (hash(c + 4) % 4000)::INT AS launched,
        (hash(c + 5 + {edit}) % 500)::BIGINT AS stock,
        repeat('Fits ' || left(md5((c % 50000)::VARCHAR), 20) || ' and lasts. ', 2 + (hash(c + 6) % 14)::INT) AS description"""


class Catalogue:
    def __init__(self, workload: Workload) -> None:
        self.workload = workload
        self.products = workload.keys // 5

    def initial(self) -> Path:
        rows = f"SELECT {product('0')}, {START} AS changed_at FROM range({self.products}) t(c) ORDER BY hash(c)"
        return self.workload.write("catalogue.parquet", rows)

    def changes(self) -> list[Path]:
        """A tenth as many as there are products. Half of them go to an eighth of the products."""
        count = self.products // 10
        paths = []
        for number in range(FILES):
            chosen = f"floor(pow(hash(n) % 1000000 / 1e6, 3) * {self.products})::BIGINT"
            numbers = f"SELECT n, {chosen} AS c FROM range({number + 1}, {count}, {FILES}) t(n)"
            rows = f"SELECT {product('n')}, {START} + to_seconds(n) AS changed_at FROM ({numbers})"
            paths.append(self.workload.write(f"catalogue-{number}.csv.gz", rows))
        return paths

    def rewrite_with_duckdb(self, folder: Path) -> tuple[float, float]:
        """The seconds for the first load and for the changes, as Parquet files without a log."""
        with duckdb.connect() as db:
            db.sql("SET enable_progress_bar = false; SET preserve_insertion_order = false; SET TimeZone = 'UTC'")
            initial = self.initial()
            changes = [str(path) for path in self.changes()]
            started = time.perf_counter()
            db.sql(f"""COPY (SELECT *, NULL::TIMESTAMPTZ AS valid_to FROM '{initial}')
                       TO '{folder}/first' (FORMAT parquet, PER_THREAD_OUTPUT)""")
            loaded = time.perf_counter()
            db.sql(f"""
                CREATE VIEW stored AS FROM '{folder}/first/*.parquet';
                CREATE TEMP TABLE changes AS FROM stored LIMIT 0;
                INSERT INTO changes BY NAME FROM read_csv({changes});
                COPY (FROM stored ANTI JOIN changes USING (sku) UNION ALL
                      SELECT * REPLACE (lead(changed_at) OVER (PARTITION BY sku ORDER BY changed_at) AS valid_to)
                      FROM (FROM stored SEMI JOIN changes USING (sku) UNION ALL FROM changes))
                TO '{folder}/second' (FORMAT parquet, PER_THREAD_OUTPUT)""")
            return loaded - started, time.perf_counter() - loaded
