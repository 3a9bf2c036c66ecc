-- `old_ids.<dimension>`: the `scd_id` that took the place of each surrogate key of a bootstrapped history.
SELECT earlier._scd_old_id AS old_id, later.{id}, {earlier_key}, earlier._time AS {valid_from}
FROM stored AS earlier
LEFT JOIN versions AS later ON {same_key} AND {holds}
WHERE earlier._op = 'bootstrap' AND earlier._scd_old_id IS NOT NULL
