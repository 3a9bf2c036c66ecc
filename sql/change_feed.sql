-- One change for each key and version of a Change Data Feed. An update's old row, or a row that an
-- overwrite removed, is a delete only if that version has no new row with its key.
WITH changes AS (
    SELECT {columns}, _change_type, _commit_version, _commit_timestamp FROM source
)
SELECT * FROM changes WHERE _change_type IN ('insert', 'update_postimage')
UNION ALL
SELECT gone.*
FROM (SELECT * FROM changes WHERE _change_type IN ('delete', 'update_preimage')) AS gone
LEFT ANTI JOIN (SELECT * FROM changes WHERE _change_type IN ('insert', 'update_postimage')) AS kept
    ON gone._commit_version = kept._commit_version AND {same_key}
