-- Lock order: the writer's receipt, the store, gates by number, heads by key, chunks by id.
--
-- The store's lock and the gates are advisory locks that last for one transaction. Commits share
-- them. A sweep takes the store's lock alone, and `exclusive` takes its run's gate alone.
--
-- A check must be a later statement than its lock, under READ COMMITTED, or it sees deleted rows.
-- Only a procedure can leave the server's default isolation without another round trip.
--
-- Plans are cached, so scans are turned off: one chosen for a small table would outlive its size.

CREATE FUNCTION {schema}.cas_lock_space() RETURNS integer LANGUAGE sql STABLE
AS $$ SELECT '{schema}.cas_heads'::regclass::oid::integer $$;

-- NULL if this commit is new, and otherwise whether it was applied. Waits for a copy in flight.
CREATE FUNCTION {schema}.cas_claim(_writer uuid, _number bigint) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    _applied boolean;
BEGIN
    IF current_setting('synchronous_commit') = 'off' THEN
        SET LOCAL synchronous_commit = on;
    END IF;
    INSERT INTO {schema}.cas_receipts AS r VALUES (_writer, _number, now(), true)
    ON CONFLICT (writer) DO UPDATE SET number = _number, written = now(), applied = true
    WHERE r.number < _number;
    IF FOUND THEN
        RETURN NULL;
    END IF;
    SELECT applied INTO _applied FROM {schema}.cas_receipts
    WHERE writer = _writer AND number = _number;
    IF NOT FOUND THEN  -- or this is a delayed copy, whose sender no longer listens
        RAISE 'a clone of this process overtook the commit, which may or may not be stored';
    END IF;
    RETURN _applied;
END $$;

-- Applies everything and returns true, or nothing. Keys and chunk ids come sorted.
-- The rows of key i end at index _ends[i], and _plain[i] of them go into slots.
CREATE FUNCTION {schema}.cas_apply(
    _gates bigint[], _keys bytea[], _expected bytea[], _heads bytea[], _cuts bigint[],
    _bookmarks bigint[], _ends bigint[], _plain bigint[],
    _places bigint[], _summaries bytea[], _names bytea[], _rows bytea[],
    _ids bytea[], _chunks bytea[], _reused bytea[]
) RETURNS boolean LANGUAGE plpgsql SET enable_seqscan = off SET enable_bitmapscan = off AS $$
DECLARE
    _space integer := {schema}.cas_lock_space();
    _gate integer;
    _run bigint;
    _slot integer;
    _first integer;
BEGIN
    PERFORM pg_advisory_xact_lock_shared(_space, -1);
    FOREACH _gate IN ARRAY _gates LOOP
        PERFORM pg_advisory_xact_lock_shared(_space, _gate);
    END LOOP;

    FOR i IN 1 .. cardinality(_keys) LOOP
        IF _expected[i] IS NOT NULL AND _heads[i] IS NOT NULL THEN
            UPDATE {schema}.cas_heads AS h
            SET head = _heads[i], bookmark = _bookmarks[i], slots = _plain[i] + CASE
                WHEN _cuts[i] IS NULL THEN slots
                ELSE (
                    SELECT count(*) FROM {schema}.cas_slots
                    WHERE run = h.run AND slot < h.slots AND place < _cuts[i]
                )
            END
            WHERE key = _keys[i] AND head = _expected[i]
            RETURNING run, slots - _plain[i] INTO _run, _slot;
        ELSIF _expected[i] IS NOT NULL THEN
            DELETE FROM {schema}.cas_heads
            WHERE key = _keys[i] AND head = _expected[i] RETURNING run, 0 INTO _run, _slot;
        ELSE
            INSERT INTO {schema}.cas_heads (bookmark, slots, key, head)
            VALUES (_bookmarks[i], _plain[i], _keys[i], coalesce(_heads[i], ''))
            ON CONFLICT DO NOTHING RETURNING run, 0 INTO _run, _slot;
            IF _heads[i] IS NULL THEN  -- the insert only made sure of the run's absence
                DELETE FROM {schema}.cas_heads WHERE key = _keys[i];
            END IF;
        END IF;
        IF _run IS NULL THEN
            RAISE SQLSTATE 'CAS01';
        END IF;
        _first := coalesce(_ends[i - 1], 0) + 1;
        IF _cuts[i] IS NOT NULL THEN
            DELETE FROM {schema}.cas_rows WHERE run = _run AND place >= _cuts[i];
            -- A run that goes on adds a closed segment and a new one. No other needs spare slots.
            IF _ends[i] <= _first THEN
                DELETE FROM {schema}.cas_slots WHERE run = _run AND slot >= _slot;
            END IF;
        END IF;
        FOR j IN _first .. _ends[i] LOOP
            IF _summaries[j] IS NULL AND _names[j] = '' THEN
                INSERT INTO {schema}.cas_slots VALUES (_run, _places[j], _slot, _rows[j])
                ON CONFLICT (run, slot) DO UPDATE SET place = _places[j], data = _rows[j];
                _slot := _slot + 1;
            ELSE
                INSERT INTO {schema}.cas_rows VALUES (
                    _run, _places[j],
                    CASE WHEN _names[j] <> '' THEN nextval('{schema}.cas_serial') END,
                    _summaries[j], _names[j], _rows[j]
                );
            END IF;
        END LOOP;
    END LOOP;

    IF cardinality(_reused) > 0 THEN
        IF cardinality(_reused) >
            (SELECT count(*) FROM {schema}.cas_chunks WHERE id = ANY (_reused))
        THEN
            RAISE SQLSTATE 'CAS01';
        END IF;
    END IF;

    -- Not an upsert, which would lock a chunk that is already as it should be.
    FOR i IN 1 .. cardinality(_ids) LOOP
        INSERT INTO {schema}.cas_chunks VALUES (_ids[i], _chunks[i]) ON CONFLICT DO NOTHING;
        IF NOT FOUND THEN
            UPDATE {schema}.cas_chunks SET data = _chunks[i]
            WHERE id = _ids[i] AND data <> _chunks[i];
        END IF;
    END LOOP;

    RETURN true;
EXCEPTION WHEN SQLSTATE 'CAS01' THEN
    RETURN false;
END $$;

CREATE PROCEDURE {schema}.cas_commit(
    _writer uuid, _number bigint,
    _gates bigint[], _keys bytea[], _expected bytea[], _heads bytea[], _cuts bigint[],
    _bookmarks bigint[], _ends bigint[], _plain bigint[],
    _places bigint[], _summaries bytea[], _names bytea[], _rows bytea[],
    _ids bytea[], _chunks bytea[], _reused bytea[],
    INOUT _applied boolean
) LANGUAGE plpgsql AS $$
BEGIN
    IF current_setting('transaction_isolation') <> 'read committed' THEN
        COMMIT;
        SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
    END IF;
    _applied := {schema}.cas_claim(_writer, _number);
    IF _applied IS NULL THEN
        _applied := {schema}.cas_apply(
            _gates, _keys, _expected, _heads, _cuts, _bookmarks, _ends, _plain,
            _places, _summaries, _names, _rows, _ids, _chunks, _reused
        );
        IF NOT _applied THEN  -- recorded, so that a delayed copy cannot succeed after all
            UPDATE {schema}.cas_receipts SET applied = false WHERE writer = _writer;
        END IF;
    END IF;
END $$;

CREATE FUNCTION {schema}.cas_exclude(_gate integer) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_advisory_xact_lock_shared({schema}.cas_lock_space(), -1);
    PERFORM pg_advisory_xact_lock({schema}.cas_lock_space(), _gate);
END $$;

-- The head, as the data of a first row, and then the rows. STABLE gives them one snapshot.
CREATE FUNCTION {schema}.cas_read(_key bytea, _place bigint, _segments bigint)
RETURNS TABLE (_at bigint, _summary bytea, _names bytea, _data bytea)
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET enable_bitmapscan = off AS $$
DECLARE
    _run bigint;
    _slots integer;
    _start bigint;
    _end bigint;
BEGIN
    SELECT run, slots, coalesce(_place, bookmark), head INTO _run, _slots, _place, _data
    FROM {schema}.cas_heads WHERE key = _key;
    IF NOT FOUND THEN
        RETURN;
    END IF;
    RETURN NEXT;
    IF _segments = 0 THEN
        RETURN;
    END IF;
    SELECT place INTO _start FROM {schema}.cas_rows
    WHERE run = _run AND place <= _place AND summary IS NOT NULL ORDER BY place DESC LIMIT 1;
    IF NOT FOUND THEN
        SELECT place INTO _start FROM {schema}.cas_rows
        WHERE run = _run AND summary IS NOT NULL ORDER BY place LIMIT 1;
    END IF;
    SELECT place - 1 INTO _end FROM {schema}.cas_rows
    WHERE run = _run AND place >= _start AND summary IS NOT NULL
    ORDER BY place OFFSET _segments LIMIT 1;
    _end := coalesce(_end, 9223372036854775807);
    RETURN QUERY
    SELECT place, summary, chunks, data FROM {schema}.cas_rows
    WHERE run = _run AND place BETWEEN _start AND _end
    UNION ALL
    SELECT place, NULL, '', data FROM {schema}.cas_slots
    WHERE run = _run AND slot < _slots AND place BETWEEN _start AND _end
    ORDER BY 1;
END $$;

-- Erases the spare slots of the runs in _keys, and those of the chunks that no row with a serial
-- above _since names. Every row up to _newest has been committed, or never will be. _newest is NULL
-- if commits kept the lock for too long.
-- One call does it all, so a gc that is paused or cut off holds up nobody.
CREATE PROCEDURE {schema}.cas_erase(
    _keys bytea[], _ids bytea[], _since bigint, _wait_ms bigint,
    INOUT _newest bigint, INOUT _erased bigint
) LANGUAGE plpgsql AS $$
DECLARE
    _run bigint;
    _slots integer;
BEGIN
    COMMIT;
    SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
    SET LOCAL enable_seqscan = off;
    SET LOCAL jit = off;
    PERFORM set_config('lock_timeout', _wait_ms::text, true);
    BEGIN
        PERFORM pg_advisory_xact_lock({schema}.cas_lock_space(), -1);
        FOR _run, _slots IN SELECT run, slots FROM {schema}.cas_heads WHERE key = ANY (_keys) LOOP
            DELETE FROM {schema}.cas_slots WHERE run = _run AND slot >= _slots;
        END LOOP;
        IF cardinality(_ids) > 0 THEN
            DELETE FROM {schema}.cas_chunks WHERE id = ANY (ARRAY(
                SELECT unnest(_ids)
                EXCEPT
                SELECT substr(chunks, at, 32)
                FROM {schema}.cas_rows, generate_series(1, length(chunks), 32) AS at
                WHERE serial > _since
            ));
            GET DIAGNOSTICS _erased = ROW_COUNT;
        END IF;
        SELECT greatest(max(serial), _since) INTO _newest FROM {schema}.cas_rows;
    EXCEPTION WHEN lock_not_available THEN
        _newest := NULL;
    END;
END $$;
