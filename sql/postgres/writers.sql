-- The open transactions that write in this database. Each takes its lock before it draws an id or
-- a time for a row. Preparing a transaction renames it, so prepared ones stand for any of $1.
SELECT ARRAY(
    SELECT DISTINCT virtualtransaction FROM pg_locks
    WHERE locktype = 'relation' AND mode = 'RowExclusiveLock'
        AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
        AND ($1::text[] IS NULL OR virtualtransaction = ANY ($1) OR (pid IS NULL AND cardinality($1) > 0))
    ORDER BY 1
)
