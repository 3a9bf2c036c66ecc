-- All versions of the keys of which any version meets a condition.
SELECT later.*
FROM (SELECT {key} FROM {dimension} WHERE ({condition})) AS earlier
RIGHT SEMI JOIN {dimension} AS later ON {same_key}
ORDER BY {key}, {valid_from}
