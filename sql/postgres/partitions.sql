-- The tables that hold the rows of table $1: its partitions at any depth, or else itself.
WITH RECURSIVE tree (id, attachments) AS (
    SELECT $1, ''
    UNION ALL
    SELECT inhrelid, concat_ws(' ', attachments, pg_inherits.xmin) FROM tree
    JOIN pg_class ON pg_class.oid = id AND relkind = 'p'
    JOIN pg_inherits ON inhparent = id
)
SELECT
    class.oid,
    format('%I.%I', space.nspname, class.relname) AS name,
    class.relkind = 'r' AND class.relpersistence = 'p' AS is_logged,
    -- This differs after a rewrite, a truncate, and a time outside the table.
    concat_ws(' ', class.relfilenode, attachments) AS storage,
    -- The function sees the present, whatever the transaction's snapshot.
    pg_relation_filenode(class.oid) IS DISTINCT FROM class.relfilenode AS is_rewritten,
    ARRAY(
        SELECT attname::text FROM pg_attribute
        WHERE attrelid = class.oid AND (class.relreplident = 'f' OR EXISTS (
            SELECT FROM pg_index
            WHERE indrelid = class.oid AND attnum = ANY (indkey) AND indimmediate
                AND CASE class.relreplident WHEN 'd' THEN indisprimary WHEN 'i' THEN indisreplident END
        ))
    ) AS identity,
    ARRAY(
        SELECT attname::text FROM pg_attribute JOIN pg_index ON indrelid = attrelid AND attnum = ANY (indkey)
        WHERE attrelid = class.oid AND indisunique AND NOT indimmediate
    ) AS "deferrable"
FROM tree
JOIN pg_class AS class ON class.oid = id AND class.relkind <> 'p'
JOIN pg_namespace AS space ON space.oid = class.relnamespace
ORDER BY name
