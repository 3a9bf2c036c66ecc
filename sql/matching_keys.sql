-- All versions of the keys of which any version meets a condition.
SELECT later.*
FROM (SELECT {key} FROM {table} WHERE ({condition})) AS earlier
RIGHT SEMI JOIN {table} AS later ON {same_key}
ORDER BY {key}, {valid_from}
