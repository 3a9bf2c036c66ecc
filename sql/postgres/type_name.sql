-- The name of type $1 with modifier $2. A domain goes by the type below it.
WITH RECURSIVE chain (id, modifier, depth) AS (
    SELECT $1::oid, $2::integer, 0
    UNION ALL
    SELECT typbasetype, typtypmod, depth + 1 FROM chain JOIN pg_type ON oid = id AND typtype = 'd'
)
SELECT format_type(id, nullif(modifier, -1)) FROM chain ORDER BY depth DESC LIMIT 1
