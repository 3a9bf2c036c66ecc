-- How many versions with each value held at the end of each of the $1 periods.
-- `scd_period` numbers the period that a time lies in. A version counts from the period in which it
-- begins until the one in which it ends, so the counts are running totals of those that come and go.
WITH spans AS (
    SELECT
        {value} AS value,
        scd_period({valid_from}) AS first,
        coalesce(scd_period({valid_to}), $1) AS stop,
        count(*) AS versions
    FROM {dimension}
    WHERE {valid_from} IS NOT NULL AND {is_alive} AND ({condition})
    GROUP BY 1, 2, 3
),
steps AS (
    SELECT value, period, sum(change) AS change
    FROM (SELECT value, unnest([first, stop]) AS period, unnest([versions, -versions]) AS change FROM spans)
    GROUP BY value, period
),
totals AS (
    SELECT value, period AS first, lead(period) OVER in_order AS stop, sum(change) OVER in_order AS versions
    FROM steps
    WINDOW in_order AS (PARTITION BY value ORDER BY period)
)
SELECT unnest(range(first, stop)) AS period, value, versions
FROM totals
WHERE versions > 0
ORDER BY period, value
