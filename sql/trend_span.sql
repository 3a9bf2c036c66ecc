-- The time of a dimension's first change, and the candidates for that of its last.
SELECT min({valid_from}), max({valid_from}), max(CASE WHEN NOT {is_current} THEN {valid_to} END)
FROM {dimension}
