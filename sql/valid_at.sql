-- Whether a version holds at a time. The current one has no end.
({valid_from} <= {time} AND ({has_no_end} OR {time} < {valid_to}))
