-- The table called $1: its id, and its name in full.
SELECT class.oid, format('%I.%I', space.nspname, class.relname)
FROM pg_class AS class
JOIN pg_namespace AS space ON space.oid = class.relnamespace
WHERE class.oid = to_regclass($1::text)
