-- name: inspect
-- From the catalog's tables: its caches may not yet know what another worker has just created.
SELECT
    EXISTS (SELECT FROM pg_catalog.pg_namespace WHERE nspname = $1),
    EXISTS (SELECT FROM pg_catalog.pg_tables WHERE schemaname = $1 AND tablename = 'cas_version')

-- name: version
SELECT max(version) FROM {schema}.cas_version

-- name: lock_creation
SELECT pg_advisory_xact_lock($1::bigint)

-- name: create_schema
CREATE SCHEMA {schema}

-- name: begin
BEGIN ISOLATION LEVEL READ COMMITTED

-- name: end
COMMIT

-- name: rollback
ROLLBACK

-- name: savepoint
SAVEPOINT batches

-- name: keep_savepoint
RELEASE SAVEPOINT batches

-- name: undo_savepoint
ROLLBACK TO SAVEPOINT batches

-- name: limit_idling
SELECT set_config('idle_in_transaction_session_timeout', $1::bigint::text, true)

-- name: claim
SELECT {schema}.cas_claim($1, $2)

-- name: exclude
SELECT {schema}.cas_exclude($1)

-- name: apply
SELECT {schema}.cas_apply($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15)

-- name: commit
CALL {schema}.cas_commit(
    $1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, $17, NULL
)

-- name: heads
-- Keys have no statistics. Given both ends, the planner expects few, and sorts them for each page.
SELECT key, head FROM (
    SELECT key, head FROM {schema}.cas_heads WHERE key >= $1 AND key > $3 ORDER BY key LIMIT $4
) AS page
WHERE key <= $2 ORDER BY key

-- name: read
SELECT * FROM {schema}.cas_read($1, $2, $3)

-- name: outline
SELECT -1, head FROM {schema}.cas_heads WHERE key = $1
UNION ALL
SELECT place, summary FROM {schema}.cas_rows
WHERE run = (SELECT run FROM {schema}.cas_heads WHERE key = $1) AND summary IS NOT NULL
ORDER BY 1

-- name: chunks
SELECT id, data FROM {schema}.cas_chunks WHERE id = ANY ($1)

-- name: hold
-- It succeeds again for the same holder, whose first reply may have been lost.
INSERT INTO {schema}.cas_leases AS l VALUES ($1, $2, clock_timestamp() + $3)
ON CONFLICT (run) DO UPDATE SET holder = $2, expires = clock_timestamp() + $3
WHERE l.expires <= clock_timestamp() OR l.holder = $2
RETURNING true

-- name: renew
UPDATE {schema}.cas_leases SET expires = clock_timestamp() + $3
WHERE run = ANY ($1::uuid[]) AND holder = ANY ($2::uuid[])

-- name: release
DELETE FROM {schema}.cas_leases WHERE run = ANY ($1::uuid[]) AND holder = ANY ($2::uuid[])

-- name: held
SELECT FROM {schema}.cas_leases WHERE run = $1 AND expires > clock_timestamp()

-- name: long_holder
-- Of the old transactions that hold one of the store's locks and wait for none, the quietest, and
-- whether it has begun or ended a statement lately. Another role's times are hidden.
SELECT pid, coalesce(state_change > now() - $1::interval, false) FROM pg_catalog.pg_stat_activity
WHERE datname = current_database() AND coalesce(xact_start < now() - $1::interval, true)
    AND pid IN (
        SELECT pid FROM pg_catalog.pg_locks
        WHERE locktype = 'advisory' AND granted AND classid = {schema}.cas_lock_space()::oid
    )
    AND cardinality(pg_blocking_pids(pid)) = 0
ORDER BY state_change NULLS FIRST LIMIT 1

-- name: named_chunks
SELECT serial, chunks FROM {schema}.cas_rows
WHERE serial > $1 AND serial <= $2 ORDER BY serial LIMIT $3

-- name: chunk_ids
SELECT id FROM {schema}.cas_chunks WHERE id > $1 ORDER BY id LIMIT $2

-- name: keys_with_spare_slots
SELECT key FROM {schema}.cas_heads AS h
WHERE key > $1 AND EXISTS (SELECT FROM {schema}.cas_slots WHERE run = h.run AND slot = h.slots)
ORDER BY key LIMIT $2

-- name: tighten
-- A chunk that a commit is rewriting is passed over, so that this never waits with locks held.
UPDATE {schema}.cas_chunks AS c SET data = new.data
FROM unnest($1, $2) AS new (id, data)
WHERE c.id = new.id AND c.id = ANY (ARRAY(
    SELECT id FROM {schema}.cas_chunks WHERE id = ANY ($1) FOR UPDATE SKIP LOCKED
))

-- name: erase
CALL {schema}.cas_erase($1, $2, $3, $4, NULL, 0)

-- name: clear_stale
-- A week is far longer than any commit is retried.
WITH leases AS (
    DELETE FROM {schema}.cas_leases WHERE expires < now() - interval '7 days'
)
DELETE FROM {schema}.cas_receipts WHERE writer IN (
    SELECT writer FROM {schema}.cas_receipts WHERE written < now() - interval '7 days'
    FOR UPDATE SKIP LOCKED
)

-- name: vacuum
-- For a role that does not own the tables, this does nothing.
VACUUM {schema}.cas_heads, {schema}.cas_rows, {schema}.cas_slots, {schema}.cas_chunks,
    {schema}.cas_leases, {schema}.cas_receipts

-- name: stray_rows
SELECT count(*)
FROM (SELECT run FROM {schema}.cas_rows UNION ALL SELECT run FROM {schema}.cas_slots) AS r
WHERE NOT EXISTS (SELECT FROM {schema}.cas_heads AS h WHERE h.run = r.run)

-- name: usage
SELECT chunks.count, (chunks.size + heads.size + rows.size + slots.size)::bigint
FROM
    (SELECT count(*), coalesce(sum(length(data)), 0) AS size FROM {schema}.cas_chunks) AS chunks,
    (SELECT coalesce(sum(length(head)), 0) AS size FROM {schema}.cas_heads) AS heads,
    (
        SELECT coalesce(sum(coalesce(length(summary), 0) + length(chunks) + length(data)), 0)
        FROM {schema}.cas_rows
    ) AS rows (size),
    (
        SELECT coalesce(sum(length(data)), 0)
        FROM {schema}.cas_slots JOIN {schema}.cas_heads AS h USING (run) WHERE slot < h.slots
    ) AS slots (size)

-- name: disk_bytes
SELECT sum(pg_total_relation_size(('{schema}.cas_' || name)::regclass))
FROM unnest('{version,heads,rows,slots,chunks,leases,receipts}'::text[]) AS name
