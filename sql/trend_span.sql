-- The candidates for the times of a dimension's first and last change. $1 is a fixed `first_valid_from`, which is none.
SELECT
    min(nullif({valid_from}, $1)),
    max(nullif({valid_from}, $1)),
    min(CASE WHEN NOT {is_current} THEN {valid_to} END),
    max(CASE WHEN NOT {is_current} THEN {valid_to} END)
FROM {dimension}
