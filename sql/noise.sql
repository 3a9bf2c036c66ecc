-- For each tracked column: in how many versions it changed, and in how many nothing else did.
WITH steps AS (
    SELECT {differences}
    FROM (SELECT * FROM {dimension} WHERE valid_to IS NOT NULL) AS earlier
    JOIN {dimension} AS later ON {same_key} AND earlier.valid_to = later.valid_from
)
SELECT count(*), {counts}
FROM (SELECT *, {total} AS total FROM steps)
