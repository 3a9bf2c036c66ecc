-- The foreign keys between the database's tables, for `scd init`.
SELECT
    format('%I.%I', space.nspname, class.relname) AS sql_name,
    format('%I.%I', target_space.nspname, target.relname) AS target,
    ARRAY(
        SELECT attname::text FROM unnest(constraints.conkey) WITH ORDINALITY AS part (number, place)
        JOIN pg_attribute ON attrelid = class.oid AND attnum = part.number
        ORDER BY part.place
    ) AS columns,
    ARRAY(
        SELECT attname::text FROM unnest(constraints.confkey) WITH ORDINALITY AS part (number, place)
        JOIN pg_attribute ON attrelid = target.oid AND attnum = part.number
        ORDER BY part.place
    ) AS target_columns,
    constraints.confdeltype = 'c' AS cascades,
    constraints.confdeltype IN ('n', 'd') AS outlives_target
FROM pg_constraint AS constraints
JOIN pg_class AS class ON class.oid = constraints.conrelid
JOIN pg_namespace AS space ON space.oid = class.relnamespace
JOIN pg_class AS target ON target.oid = constraints.confrelid
JOIN pg_namespace AS target_space ON target_space.oid = target.relnamespace
WHERE constraints.contype = 'f'
ORDER BY constraints.conkey, constraints.conname
