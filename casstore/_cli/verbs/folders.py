"""Verbs for folders of files."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any

import typer

from ..._commands import store_hint
from ..._errors import InvalidInput, MissingKey, NotFound
from ..._folders.store import Folders
from ..._format.heads import run_key
from ..._format.tags import Tag
from ..._guard import StoredField
from ..._inspection.text import count
from ..._reports import CheckoutReport, Snapshot
from ..._snapshots import step_trees
from ..._store import Store
from ..._values.folder import Folder
from ..._values.tree import Tagged, is_sealed, leaves, path_text
from ..options import AsJson, DryRun, KeyFile, RunName, Step, StoreLocation, as_text, open_store
from ..output import fields_of, say, say_json
from ..progress import progress

_SHOWN_PATHS = 40


def save_folder(store: Store, run: str, directory: str, label: str | None) -> Snapshot:
    with _showing_progress(store, "Saving, in MB"):
        return store.run(run).save({"files": Folder(directory)}, label=label)


def checkout(
    run: RunName,
    directory: Annotated[str, typer.Argument(metavar="DIR", help="Where the files go.")],
    step: Step = -1,
    field: Annotated[
        str | None,
        typer.Option("--field", metavar="PATH", help="Which folder, if the state has several."),
    ] = None,
    dry_run: DryRun = False,
    location: StoreLocation = None,
    key_file: KeyFile = None,
    as_json: AsJson = False,
) -> None:
    """Make a directory hold the files of a step's folder."""
    logging.getLogger("casstore").addHandler(logging.NullHandler())  # the report says it
    with open_store(location, key_file) as store:
        guard = store._engine.guard.in_run(run)
        manifest, trees = step_trees(store._engine, run_key(run), step, reveal=bool(guard.sealer))
        where = f"step {manifest.step} of run {run!r}"
        name, payload = _chosen(trees, field and as_text(field), where)
        view = store._engine.log.view(run_key(run))
        data = view.load_step(manifest.step, [name])[1][name]
        with _showing_progress(store, "Writing, in MB") as folders:
            stored = StoredField(view.head.kind, manifest.note, name, data)
            folder = folders.restore(guard, stored, payload)
            report = folder.checkout(directory, dry_run=dry_run)
    if as_json:
        say_json({"run": run, "step": manifest.step, "dry_run": dry_run} | fields_of(report))
    else:
        _say_report(report, store_hint(store._engine), dry_run=dry_run)


@contextmanager
def _showing_progress(store: Store, title: str) -> Iterator[Folders]:
    assert store._engine.guard.folders is not None
    folders = store._engine.guard.folders()
    assert isinstance(folders, Folders)
    with progress(title) as meter:
        folders.progress = lambda done, total: meter.update(done >> 20, total >> 20)
        yield folders


def _chosen(trees: dict[str, Any], field: str | None, where: str) -> tuple[str, Any]:
    """The top-level field and the payload of the one folder at or below `field`."""
    nodes = [(path, leaf) for path, leaf in leaves(trees) if type(leaf) is Tagged]
    wanted = [(p, n) for p, n in nodes if not field or f"{path_text(p)}.".startswith(f"{field}.")]
    found = {path_text(p): (str(p[0]), n.payload) for p, n in wanted if n.tag == Tag.FOLDER}
    if field in found or len(found) == 1:
        return found[field if field in found else min(found)]
    if found:
        raise InvalidInput(f"{where} has several folders; choose with --field: {', '.join(found)}")
    if any(is_sealed(node) and node.payload[4:] for _, node in wanted):
        raise MissingKey(f"the folder in {where} is encrypted; give its key with --key-file")
    raise NotFound(f"{where} has no folder" + (f" at {field!r}" if field else ""))


def _say_report(report: CheckoutReport, hint: str, *, dry_run: bool) -> None:
    unsaved = set(report.unsaved)
    changes = [("write", p) for p in report.written] + [("remove", p) for p in report.removed]
    for verb, path in changes[:_SHOWN_PATHS] if dry_run else ():
        say((f"{verb:7}", "dim"), path, ("  (unsaved)" if path in unsaved else "", "yellow"))
    if dry_run and changes[_SHOWN_PATHS:]:
        say((f"... and {len(changes) - _SHOWN_PATHS:,} more; --json lists them all", "dim"))
    wrote, removed = ("Would write", "remove") if dry_run else ("Wrote", "removed")
    say(f"{wrote} {count(len(report.written), 'path')}, and {removed} {len(report.removed):,}.")
    if unsaved:
        files = count(len(unsaved), "file")
        if dry_run:
            say(f"The unsaved content of {files} would be saved first.")
        else:
            way_back = f"To get it back, run `{report.rescue}`{hint}."
            say(("Rescued: ", "bold yellow"), f"{files} had unsaved content. {way_back}")
