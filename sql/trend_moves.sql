-- How often a key went from each value to each other, between $1 and $2.
WITH steps AS (
    SELECT
        {valid_from} AS moved_at,
        lag({value}) OVER in_order AS old_value,
        {value} AS new_value,
        lag({valid_to}) OVER in_order = {valid_from} AS follows_directly,
        ({condition}) AS is_wanted
    FROM {dimension}
    WHERE {is_alive}
    WINDOW in_order AS (PARTITION BY {key} ORDER BY {valid_from})
)
SELECT scd_period(moved_at) AS period, old_value, new_value, count(*) AS moves
FROM steps
WHERE follows_directly AND is_wanted AND (old_value IS DISTINCT FROM new_value) AND moved_at >= $1 AND moved_at < $2
GROUP BY 1, 2, 3
ORDER BY period, moves DESC, old_value, new_value
