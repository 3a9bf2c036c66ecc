-- What the publication $1 sends of table $2. Column lists and row filters came with PostgreSQL 15,
-- so they are read through JSON.
SELECT
    pubinsert AND pubupdate AND pubdelete AND pubtruncate AS sends_all,
    pubviaroot AS sends_via_root,
    listed.tablename IS NOT NULL AS is_listed,
    to_jsonb(listed) ->> 'rowfilter' AS condition,
    sent.names AS columns,
    sent.definitions AS column_definitions,
    ARRAY(
        SELECT concat_ws(' ', pg_enum.oid, enumlabel) FROM pg_enum
        JOIN pg_type ON enumtypid IN (pg_type.oid, typelem, typbasetype)
        WHERE pg_type.oid = ANY (sent.types)
    ) AS enum_labels,
    -- This differs after a change to the publication's options, to its entries for the table, for the table's
    -- parents or for their schemas, or to the table's schema. That holds even if the change was undone.
    concat_ws(
        ' ',
        publication.oid,
        publication.xmin,
        (
            SELECT xmin FROM pg_depend
            WHERE classid = 'pg_class'::regclass AND objid = class.oid AND refclassid = 'pg_namespace'::regclass
        ),
        ARRAY(
            SELECT DISTINCT entry.objid FROM pg_class AS covered
            JOIN pg_depend AS member ON member.refobjid IN (covered.oid, covered.relnamespace)
                AND member.refclassid IN ('pg_class'::regclass, 'pg_namespace'::regclass)
            JOIN pg_depend AS entry ON entry.classid = member.classid AND entry.objid = member.objid
            WHERE covered.oid = ANY (class.oid || ARRAY(SELECT relid::oid FROM pg_partition_ancestors(class.oid)))
                AND entry.refclassid = 'pg_publication'::regclass AND entry.refobjid = publication.oid
            ORDER BY 1
        )
    ) AS membership,
    -- Until its first checkpoint, a promoted standby shows its new timeline only in the second of these.
    greatest(
        (SELECT timeline_id FROM pg_control_checkpoint()),
        (SELECT min_recovery_end_timeline FROM pg_control_recovery())
    ) AS timeline
FROM pg_publication AS publication
JOIN pg_class AS class ON class.oid = $2
LEFT JOIN pg_publication_tables AS listed
    ON listed.pubname = publication.pubname AND listed.tablename = class.relname
    AND listed.schemaname = (SELECT nspname FROM pg_namespace WHERE oid = class.relnamespace)
CROSS JOIN LATERAL (
    SELECT
        coalesce(array_agg(attname::text ORDER BY attnum), '{}') AS names,
        coalesce(array_agg(concat_ws(' ', attnum, atttypid, atttypmod, attname) ORDER BY attnum), '{}') AS definitions,
        array_agg(atttypid) AS types
    FROM pg_attribute
    WHERE attrelid = class.oid AND attnum > 0 AND NOT attisdropped
        AND coalesce(to_jsonb(listed) -> 'attnames' ? attname, true)
        AND (attgenerated = '' OR current_setting('server_version_num')::integer >= 180000)
) AS sent
WHERE publication.pubname = $1
