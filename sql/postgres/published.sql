-- What the publication $1 sends of table $2. Column lists and row filters came with PostgreSQL 15,
-- so they are read through JSON.
SELECT
    pubinsert AND pubupdate AND pubdelete AND pubtruncate AS sends_all,
    listed.tablename IS NOT NULL AS is_listed,
    class.relkind = 'p' AS is_partitioned,
    -- This id changes if the table leaves the publication and comes back.
    coalesce((SELECT oid FROM pg_publication_rel WHERE prpubid = publication.oid AND prrelid = class.oid), publication.oid)
        AS membership,
    to_jsonb(listed) ->> 'rowfilter' AS condition,
    ARRAY(
        SELECT attname::text FROM pg_attribute
        WHERE attrelid = class.oid AND attnum > 0 AND NOT attisdropped
            AND coalesce(to_jsonb(listed) -> 'attnames' ? attname, true)
            AND (attgenerated = '' OR current_setting('server_version_num')::integer >= 180000)
        ORDER BY attnum
    ) AS columns,
    ARRAY(
        SELECT attname::text FROM pg_attribute
        WHERE attrelid = class.oid AND (class.relreplident = 'f' OR EXISTS (
            SELECT FROM pg_index
            WHERE indrelid = class.oid AND attnum = ANY (indkey) AND indimmediate
                AND CASE class.relreplident WHEN 'd' THEN indisprimary WHEN 'i' THEN indisreplident END
        ))
    ) AS identity,
    ARRAY(
        SELECT attname::text FROM pg_attribute JOIN pg_index ON indrelid = attrelid AND attnum = ANY (indkey)
        WHERE attrelid = class.oid AND indisunique AND NOT indimmediate
    ) AS "deferrable"
FROM pg_publication AS publication
JOIN pg_class AS class ON class.oid = $2
LEFT JOIN pg_publication_tables AS listed
    ON listed.pubname = publication.pubname AND listed.tablename = class.relname
    AND listed.schemaname = (SELECT nspname FROM pg_namespace WHERE oid = class.relnamespace)
WHERE publication.pubname = $1::text
