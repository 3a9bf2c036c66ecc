-- The table called $1: its id, its name in full, and whether it has partitions.
SELECT class.oid, format('%I.%I', space.nspname, class.relname), class.relkind = 'p'
FROM pg_class AS class
JOIN pg_namespace AS space ON space.oid = class.relnamespace
WHERE class.oid = to_regclass($1)
