-- The tables of the database's users, each with its key or the reason why a slot cannot follow it, for `scd init`.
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
    ) AS columns,
    ARRAY(
        SELECT attname::text FROM pg_attribute
        WHERE attrelid = class.oid AND atttypid IN ('timestamp'::regtype, 'timestamptz'::regtype)
    ) AS timestamps,
    ARRAY(
        SELECT attname::text FROM pg_attribute
        JOIN pg_attrdef ON adrelid = attrelid AND adnum = attnum
        WHERE attrelid = class.oid
            AND pg_get_expr(adbin, adrelid) ~* 'now\(\)|_timestamp|localtimestamp|current_date'
    ) AS dated_by_default,
    ARRAY(
        SELECT attname::text FROM pg_attribute
        WHERE attrelid = class.oid AND atttypid = 'numeric'::regtype AND atttypmod = -1 AND attgenerated = ''
        ORDER BY attnum
    ) AS unscaled_numbers,
    CASE
        WHEN class.relkind = 'f' THEN 'it is a foreign table, whose changes are not in the log'
        WHEN class.relkind = 'm' THEN 'it is a materialized view, whose changes are not in the log'
        WHEN class.relpersistence = 'u' THEN 'it is unlogged'
        WHEN constraints.oid IS NULL THEN 'it has no primary key'
        WHEN constraints.condeferrable THEN 'its primary key is deferrable'
        WHEN class.relreplident = 'n' THEN 'its replica identity is NOTHING, so a publication would block its updates'
        WHEN NOT has_schema_privilege(space.oid, 'USAGE') OR NOT has_table_privilege(class.oid, 'SELECT')
            THEN 'this user may not read it'
    END AS obstacle
FROM pg_class AS class
JOIN pg_namespace AS space ON space.oid = class.relnamespace
LEFT JOIN pg_constraint AS constraints ON conrelid = class.oid AND contype = 'p'
WHERE class.relkind IN ('r', 'p', 'f', 'm') AND class.relpersistence <> 't' AND NOT class.relispartition
    AND space.nspname NOT IN ('pg_catalog', 'information_schema')
ORDER BY space.nspname, class.relname
