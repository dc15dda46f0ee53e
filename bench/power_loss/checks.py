"""What must hold of a disk image, given the notes that the workload had made before the cut."""

from collections import defaultdict

import casstore

from . import workload
from .workload import BACKUP, CONTRACT, EXPORT, INVOICES, KEEP_EVERY, KEEP_LAST, KEYS, STORE


class Broken(Exception):
    """The image breaks a promise."""


def check(root, notes, scratch):
    """Raises `Broken`, or the error of an operation that should have worked."""
    noted = defaultdict(list)
    for kind, *details in notes:
        noted[kind].append(details)
    keys = _check_keys(root / KEYS, noted)
    _check_erased(root / STORE, noted)
    store = casstore.open(root / STORE, contract=CONTRACT, key=keys, create=not noted["opened"])
    with store:
        _check_sound(store)
        _check_steps(store, noted)
        _check_files(store, noted, scratch / "files")
        _check_job(store, noted)
        _check_writable(store)
    _check_backup(root / BACKUP, keys, noted)
    _check_export(root / EXPORT, keys, noted, scratch / "imported")


def _require(holds, problem):
    if not holds:
        raise Broken(problem)


def _check_keys(path, noted):
    keys = casstore.Keyring(path) if path.exists() else casstore.Keyring.create(path)
    stored = [[key.hex()] for key in keys.data_keys()]
    _require(all(key in stored for key in noted["key"]), "a key is lost")
    return keys


def _check_erased(directory, noted):
    for file in directory.iterdir() if noted["erased"] else ():
        for value in workload.erased_state().values():
            _require(value[:32] not in file.read_bytes(), "erased bytes are back")


def _check_sound(store):
    report = store.verify()
    _require(report.ok, f"verify finds {report.damage[:1]}")


def _check_steps(store, noted):
    """A step that was not yet acknowledged may be missing, but must not be wrong."""
    names = {run.name for run in store.runs()}
    _require(not (noted["deleted"] and "erased" in names), "a deleted run is back")
    found = defaultdict(dict)
    for name in names - {"job", "files", "erased"}:
        for snapshot in store.run(name).history():
            state = store.run(name).restore(snapshot.step)
            _require(state == workload.state_of(state["seed"]), f"a step of {name} is wrong")
            found[name][snapshot.step] = [snapshot.id, state["seed"]]
    for name, step, *saved in noted["saved"]:
        is_old = step <= max(found[name], default=0) - KEEP_LAST
        may_be_dropped = name == "thinned" and noted["thinning"] and is_old and step % KEEP_EVERY
        if step in found[name] or not may_be_dropped:
            _require(found[name].get(step) == saved, f"step {step} of {name} is lost")


def _check_files(store, noted, target):
    for step, seed in noted["saved files"]:
        store.run("files").restore(step)["work"].checkout(target)
        files = {path.name: path.read_bytes() for path in target.iterdir()}
        _require(files == workload.files_of(seed), f"the files of step {step} are wrong")


def _check_job(store, noted):
    """Resumes it, in a world where the noted charges have been made."""
    now = defaultdict(list)

    def resume():
        return workload.job(
            store, lambda kind, n: now[kind].append([n]), lambda n: [n] in noted["charged"]
        )

    try:
        done = resume()
    except casstore.Waiting:
        _require(not noted["answered"], "an answer is lost")
        store.run("job").answer("approve", True)
        done = resume()
    charges = sorted(noted["charged"] + now["charged"])
    _require(charges == [[n] for n in INVOICES], f"the invoices charged are {charges}")
    _require(not any(n in noted["paid"] for n in now["reconciled"]), "an effect's result is lost")
    _require(not any(n in noted["extracted"] for n in now["called"]), "a call's result is lost")
    _require(done == [[n * 7, f"receipt {n}"] for n in INVOICES], "the job's result is wrong")


def _check_writable(store):
    store.run("kept").save(workload.state_of(0))
    store.gc()
    _require(store.run("kept").restore() == workload.state_of(0), "a new step is wrong")


def _check_backup(path, keys, noted):
    if noted["copied"] or path.exists():
        with casstore.open(path, key=keys, create=not noted["copied"]) as backup:
            _check_sound(backup)
            _check_received(backup, noted, "copied")


def _check_export(path, keys, noted, scratch):
    if noted["exported"] or path.exists():
        with casstore.open(scratch, key=keys) as store:
            store.import_file(path)
            _check_received(store, noted, "exported")


def _check_received(store, noted, how):
    for name, step, _, seed in noted["saved"]:
        if name == "backed-up" and [step] in noted[how]:
            state = store.run(name).restore(step)
            _require(state == workload.state_of(seed), f"step {step} was {how} wrongly")
