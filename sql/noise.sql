-- For each tracked column: in how many versions it changed, and in how many nothing else did.
WITH steps AS (
    SELECT {differences}
    FROM (SELECT * FROM {dimension} WHERE NOT {is_current}) AS earlier
    JOIN {dimension} AS later ON {same_key} AND earlier.{valid_to} = later.{valid_from}
    WHERE {earlier_is_alive} AND {later_is_alive}
)
SELECT count(*), {counts}
FROM (SELECT *, {total} AS total FROM steps)
