-- The dimension as it was at $1.
SELECT *
FROM {dimension} AS version
WHERE valid_at(version, $1)
ORDER BY {key}
