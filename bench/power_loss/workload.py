"""The program whose power is cut: `python -m bench.power_loss.workload ROOT JOURNAL SEED`.

It writes a note to the journal after each thing that casstore acknowledges. The journal lies
outside ROOT, and stands for the world that the power cut does not undo.
"""

import json
import multiprocessing
import os
import random
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import casstore

# Each has its own branch, so that flushing the way to one does not save another.
KEYS, STORE = "keys/new/agent.keys", "stores/new/agent.cas"
BACKUP, EXPORT = "backups/made/by-hand", "exports/made/runs.export"
CONTRACT = casstore.Contract(encrypt=["token"])
KEEP_LAST, KEEP_EVERY = 2, 3
INVOICES = range(4)
THREADS = ("thread-1", "thread-2", "thread-3", "thread-3")


def state_of(seed):
    source = random.Random(seed)
    blob = source.randbytes(source.choice([10, 3_000, 9_000, 70_000]))
    return {"seed": seed, "token": f"secret {seed}", "blob": blob}


def files_of(seed):
    return {"notes.txt": b"version %d" % seed, "data.bin": state_of(seed)["blob"]}


def erased_state():
    """The values do not compress, so a search of the files finds them.

    Any commit may reuse the page of a deleted row. A chunk is in the old file until gc replaces it.
    """
    source = random.Random("erased")
    return {"in a row": source.randbytes(600), "in a chunk": source.randbytes(70_000)}


def job(store, note, was_charged):
    """Waits for an approval, then extracts and pays each invoice."""

    def find_charge(invoice):
        note("reconciled", invoice)
        if not was_charged(invoice):
            raise casstore.NotApplied
        return f"receipt {invoice}"

    @casstore.tool
    def extract(invoice):
        note("called", invoice)
        return invoice * 7

    @casstore.effect(id=lambda invoice: invoice, reconcile=find_charge)
    def pay(invoice):
        note("charged", invoice)
        return f"receipt {invoice}"

    def settle(invoice):
        total = extract(invoice)
        note("extracted", invoice)
        receipt = pay(invoice)
        note("paid", invoice)
        return [total, receipt]

    with store.record("job") as run:
        state = run.resume({"done": []})
        run.ask("approve", len(INVOICES))
        while left := INVOICES[len(state["done"]) :]:
            state["done"] += run.map(settle, left[:2])
            run.save(state)
    return state["done"]


class Workload:
    def __init__(self, root, journal, seed):
        self._root = root
        self._journal = os.open(journal, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        self._workspace = journal.with_name("workspace")
        self._source = random.Random(seed)

    def run(self):
        keys = casstore.Keyring.create(self._root / KEYS)
        self._note_key(keys)
        with casstore.open(self._root / STORE, contract=CONTRACT, key=keys) as store:
            self._note("opened")
            self._save(store, "thinned", 3)
            parts = [self._record, self._share_commits, self._save_folders, self._rotate]
            parts += [self._collect, self._collect_beside_writers, self._survive_kills]
            self._source.shuffle(parts)
            for part in parts:
                part(store)
            self._back_up(store)

    def _record(self, store):
        with suppress(casstore.Waiting):
            job(store, self._note, lambda invoice: False)
        store.run("job").answer("approve", True)
        self._note("answered")
        job(store, self._note, lambda invoice: False)

    def _share_commits(self, store):
        with ThreadPoolExecutor(len(THREADS)) as pool:
            list(pool.map(lambda name: self._save(store, name, 3), THREADS))

    def _save_folders(self, store):
        self._workspace.mkdir()
        for _ in range(2):
            seed = self._source.getrandbits(32)
            for name, content in files_of(seed).items():
                (self._workspace / name).write_bytes(content)
            snapshot = store.run("files").save({"work": casstore.Folder(self._workspace)})
            self._note("saved files", snapshot.step, seed)

    def _rotate(self, store):
        keys = casstore.Keyring(self._root / KEYS)
        keys.rotate()
        self._note_key(keys)
        self._save(store, "kept", 1)

    def _collect(self, store):
        store.run("erased").save(erased_state())
        store.delete("erased")
        self._note("deleted")
        self._thin(store)
        self._note("erased")
        self._save(store, "thinned", 2)

    def _collect_beside_writers(self, store):
        with ThreadPoolExecutor(2) as pool:
            writers = [pool.submit(self._save, store, name, 4) for name in ("kept", "thinned")]
            self._thin(store)
            for writer in writers:
                writer.result()

    def _survive_kills(self, store):
        """A process dies between a rename and its flush, and another builds on the new file."""
        _kill_after_rename(store.gc)
        self._save(store, "kept", 1)
        _kill_after_rename(casstore.Keyring(self._root / KEYS).rotate)
        self._save(store, "kept", 1)

    def _back_up(self, store):
        (self._root / BACKUP).mkdir(parents=True)
        (self._root / EXPORT).parent.mkdir(parents=True)
        with casstore.open(self._root / BACKUP) as backup:
            for _ in range(2):
                step = self._save(store, "backed-up", 1)
                store.copy(backup, ["backed-up"])
                self._note("copied", step)
                store.export_file(self._root / EXPORT, ["backed-up"])
                self._note("exported", step)

    def _thin(self, store):
        self._note("thinning")
        store.gc(keep_last=KEEP_LAST, keep_every=KEEP_EVERY, run="thinned")

    def _save(self, store, name, count):
        for _ in range(count):
            seed = self._source.getrandbits(32)
            snapshot = store.run(name).save(state_of(seed))
            self._note("saved", name, snapshot.step, snapshot.id, seed)
        return snapshot.step

    def _note_key(self, keys):
        self._note("key", keys.data_keys()[0].hex())

    def _note(self, *words):
        os.write(self._journal, json.dumps(words).encode() + b"\n")


def _kill_after_rename(function):
    def child():
        seen = set()

        def watch(event, arguments):
            if event == "open" and "os.rename" in seen:  # as it would to flush the directory
                os.kill(os.getpid(), signal.SIGKILL)
            seen.add(event)

        sys.addaudithook(watch)
        function()

    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join()
    assert process.exitcode == -signal.SIGKILL


def main():
    root, journal, seed = sys.argv[1:]
    Workload(Path(root), Path(journal), int(seed)).run()


if __name__ == "__main__":
    main()
