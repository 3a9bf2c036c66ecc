-- What differs between $1 and $2: one row for each key and column.
-- A version that holds at both times is no difference, so it is dropped before the join.
WITH earlier AS (
    SELECT * FROM {dimension} AS version WHERE {is_alive} AND valid_at(version, $1) AND NOT valid_at(version, $2)
),
later AS (
    SELECT * FROM {dimension} AS version WHERE {is_alive} AND valid_at(version, $2) AND NOT valid_at(version, $1)
),
cells AS (
    SELECT
        CASE WHEN earlier.{id} IS NULL THEN 'added' WHEN later.{id} IS NULL THEN 'removed' ELSE 'changed' END
            AS _change,
        {either_key},
        unnest([{positions}]) AS _position,
        unnest([{names}]) AS _column,
        unnest([{earlier_values}]) AS _old,
        unnest([{later_values}]) AS _new
    FROM earlier FULL JOIN later ON {same_key}
)
SELECT _change, {named_key}, _column, _old, _new
FROM cells
-- A key that comes or goes is listed even if all its values are NULL.
WHERE (_old IS DISTINCT FROM _new) OR (_change <> 'changed' AND _position = 0)
ORDER BY {key}, _position
