-- Whether a version holds at a time. The current one has no end.
({table}.valid_from <= {time} AND ({table}.valid_to IS NULL OR {time} < {table}.valid_to))
