-- The tables that the user can read and that have a primary key, for `scd init`.
SELECT
    class.relname::text AS name,
    format('%I.%I', space.nspname, class.relname) AS sql_name,
    ARRAY(
        SELECT attname::text FROM unnest(constraints.conkey) WITH ORDINALITY AS part (number, place)
        JOIN pg_attribute ON attrelid = class.oid AND attnum = part.number
        ORDER BY part.place
    ) AS key,
    ARRAY(
        SELECT attname::text FROM pg_attribute
        WHERE attrelid = class.oid AND attnum > 0 AND NOT attisdropped AND attgenerated = ''
        ORDER BY attnum
    ) AS columns
FROM pg_class AS class
JOIN pg_namespace AS space ON space.oid = class.relnamespace
JOIN pg_constraint AS constraints ON conrelid = class.oid AND contype = 'p' AND NOT condeferrable
WHERE class.relpersistence = 'p' AND NOT class.relispartition AND space.nspname <> 'pg_catalog'
    AND has_table_privilege(class.oid, 'SELECT')
ORDER BY space.nspname, class.relname
