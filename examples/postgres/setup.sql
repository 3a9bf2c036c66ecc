-- A table to follow. Run this in an empty database:
--   psql "$DATABASE_URL" -f setup.sql && scd load
CREATE TABLE customers (id bigint PRIMARY KEY, plan text NOT NULL, city text);

-- All that reading the log needs, besides wal_level = logical.
CREATE PUBLICATION scd FOR TABLE customers;

-- Where the log is out of reach, or it matters who made a change, a trigger can fill a queue.
-- Rows that have been loaded may be deleted from it.
CREATE TABLE customers_queue (
    queue_id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    queue_op text NOT NULL,
    -- The transaction's start, so that its changes share one instant.
    queue_time timestamptz NOT NULL DEFAULT now(),
    -- An application can name its own user with SET LOCAL app.user_name.
    queue_user text NOT NULL DEFAULT coalesce(nullif(current_setting('app.user_name', true), ''), session_user),
    -- As JSON, so that the trigger outlasts a change to the table's columns.
    queue_row jsonb
);

CREATE FUNCTION queue_customer() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF TG_OP = 'DELETE' OR (TG_OP = 'UPDATE' AND OLD.id <> NEW.id) THEN
        INSERT INTO customers_queue (queue_op, queue_row) VALUES ('DELETE', to_jsonb(OLD));
    END IF;
    IF TG_OP <> 'DELETE' THEN
        INSERT INTO customers_queue (queue_op, queue_row) VALUES (TG_OP, to_jsonb(NEW));
    END IF;
    RETURN NULL;
END
$$;

CREATE TRIGGER queue_rows AFTER INSERT OR UPDATE OR DELETE ON customers FOR EACH ROW EXECUTE FUNCTION queue_customer();
CREATE TRIGGER queue_truncate AFTER TRUNCATE ON customers EXECUTE FUNCTION queue_customer();

-- A table that has rows already needs them queued once, in the transaction that makes the triggers:
--   INSERT INTO customers_queue (queue_op, queue_row) SELECT 'INSERT', to_jsonb(customers) FROM customers;
INSERT INTO customers VALUES (1, 'free', 'Oslo'), (2, 'free', 'Bern');
