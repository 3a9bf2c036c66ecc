-- The other transactions that are open in this database, or those of them that are among $1. One that has
-- only read so far counts, since it can yet write the time of its start. Autovacuum has no user.
-- Preparing a transaction renames it, so prepared ones stand for any of $1.
SELECT ARRAY(
    SELECT DISTINCT virtualtransaction FROM pg_locks
    JOIN pg_database AS here ON here.datname = current_database()
    WHERE CASE
        WHEN pid IS NULL THEN database = here.oid AND ($1 IS NULL OR cardinality($1) > 0)
        ELSE locktype = 'virtualxid' AND pid <> pg_backend_pid()
            AND pid IN (SELECT pid FROM pg_stat_activity WHERE datid = here.oid AND usesysid IS NOT NULL)
            AND ($1 IS NULL OR virtualtransaction = ANY ($1))
    END
    ORDER BY 1
)
