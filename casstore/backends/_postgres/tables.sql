-- Version 1. Names have a prefix, so that the schema may be one that holds other tables too.

CREATE TABLE {schema}.cas_version (version integer NOT NULL);
INSERT INTO {schema}.cas_version VALUES (1);

-- Only the key is indexed, and pages keep room, so that a commit updates its head in place (HOT).
CREATE TABLE {schema}.cas_heads (
    run bigint GENERATED ALWAYS AS IDENTITY,
    bookmark bigint NOT NULL,
    slots integer NOT NULL,  -- how many of the run's slots are in use
    key bytea PRIMARY KEY,
    head bytea NOT NULL
) WITH (fillfactor = 80);
ALTER TABLE {schema}.cas_heads ALTER head SET STORAGE MAIN;

-- Inserted and deleted, never updated. A row that names chunks has a serial, which is how a sweep
-- finds what was committed since it last looked. EXTERNAL: the bytes are compressed already.
CREATE TABLE {schema}.cas_rows (
    run bigint,
    place bigint,
    serial bigint,
    summary bytea,
    chunks bytea NOT NULL,  -- ids of 32 bytes, joined
    data bytea NOT NULL,
    PRIMARY KEY (run, place)
);
ALTER TABLE {schema}.cas_rows ALTER chunks SET STORAGE EXTERNAL, ALTER data SET STORAGE EXTERNAL;
CREATE SEQUENCE {schema}.cas_serial OWNED BY {schema}.cas_rows.serial;
CREATE INDEX cas_rows_serial ON {schema}.cas_rows (serial) WHERE serial IS NOT NULL;

-- Rows with neither a summary nor chunks. Most commits add one, and it is cut when its segment
-- closes. Deleted, they would take more room than all else until the next vacuum, so the next
-- segment overwrites them in place (HOT). Slots in use count from 0, in the order of their rows.
CREATE TABLE {schema}.cas_slots (
    run bigint,
    place bigint NOT NULL,
    slot integer,
    data bytea NOT NULL,
    PRIMARY KEY (run, slot)
) WITH (toast_tuple_target = 8160);
ALTER TABLE {schema}.cas_slots ALTER data SET STORAGE EXTERNAL;

CREATE TABLE {schema}.cas_chunks (id bytea PRIMARY KEY, data bytea NOT NULL);
ALTER TABLE {schema}.cas_chunks ALTER data SET STORAGE EXTERNAL;

CREATE TABLE {schema}.cas_leases (
    run uuid PRIMARY KEY,  -- a hash of the run's key
    holder uuid NOT NULL,
    expires timestamptz NOT NULL
) WITH (fillfactor = 50);

-- The last commit of each writer, so that one whose reply was lost can be sent again.
CREATE TABLE {schema}.cas_receipts (
    writer uuid PRIMARY KEY,
    number bigint NOT NULL,
    written timestamptz NOT NULL,
    applied boolean NOT NULL
) WITH (fillfactor = 50);

-- ANALYZE would copy samples of these into the catalog, where they outlive their erasure.
ALTER TABLE {schema}.cas_heads ALTER key SET STATISTICS 0, ALTER head SET STATISTICS 0;
ALTER TABLE {schema}.cas_rows ALTER summary SET STATISTICS 0, ALTER data SET STATISTICS 0;
ALTER TABLE {schema}.cas_slots ALTER data SET STATISTICS 0;
ALTER TABLE {schema}.cas_chunks ALTER data SET STATISTICS 0;
