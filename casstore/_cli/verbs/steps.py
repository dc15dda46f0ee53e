"""Verbs for the states in a run: save, restore, show and diff."""

import os
import shlex
from typing import Annotated, Any

import typer

from ..._errors import Error, InvalidInput, MissingKey
from ..._format.heads import LANGGRAPH, run_key
from ..._guard import Guard
from ..._inspection.entries import Entries, Entry
from ..._inspection.steps import changes, is_of_long_texts, plain_state
from ..._inspection.text import brief, count, duration, ranges, size, when
from ..._inspection.threads import Outcome, open_subgraphs, subgraph_lane
from ..._limits import check_name
from ..._log.doubt_pages import all_doubts
from ..._recorder.timeline import Timeline
from ..._reports import moment
from ..._secrets.sealing import Sealer
from ..._snapshots import step_trees, unsealer
from ..._values.encode import encode_in_memory
from ..._values.plain import to_plain
from ..._values.tree import read_tree
from ..exits import UsageError
from ..json_input import Input
from ..options import (
    AsJson,
    ContractFile,
    Fields,
    KeyFile,
    Reveal,
    RunName,
    Step,
    StoreLocation,
    as_text,
    load_contract,
    load_keyring,
    open_store,
)
from ..outline import say_outline
from ..output import say, say_json, say_json_list, status
from ..progress import progress
from ..text_diff import say_changed_lines
from ..threads import say_outcome
from .folders import save_folder

_CUT_NOTICE = "Long values are cut; --json gives them whole.", "dim"
_SIDES = {"old": ("- ", "red"), "new": ("+ ", "green")}


def save(
    run: RunName,
    file: Annotated[
        str,
        typer.Argument(
            metavar="FILE",
            help="A JSON object, JSON Lines with one a step, or a directory; - is standard input.",
        ),
    ],
    label: Annotated[
        str | None, typer.Option("--label", metavar="TEXT", help="A label for the new steps.")
    ] = None,
    contract_file: ContractFile = None,
    location: StoreLocation = None,
    key_file: KeyFile = None,
    as_json: AsJson = False,
) -> None:
    """Add a JSON file, or a directory's files, to a run as its next step.

    A .json file holds one object, and a .jsonl or .ndjson file one a line. Any other is read by
    lines if its first line is a whole value. It may be UTF-8, UTF-16 or UTF-32, of up to 2 GiB. A
    directory becomes the field "files".

    All input is checked first. A repeated key, a number too large for a float and an integer of
    over 4,000 digits are refused. Each step is then its own commit, so an interrupted save keeps
    the earlier ones.
    """
    check_name(run, "run name")
    if label is not None:
        label = as_text(label)
        check_name(label, "label", allow_empty=True)
    contract = load_contract(contract_file)
    if file != "-" and os.path.isdir(file):
        with open_store(location, key_file, contract, create=True) as store:
            snapshot = save_folder(store, run, file, label)
        steps, total = [snapshot.step], 1
    else:
        keyring, source, steps = load_keyring(key_file), Input(file), []
        total = _check_states(source, Guard(contract, Sealer(keyring) if keyring else None), label)
        with (
            open_store(location, key_file, contract, create=True) as store,
            progress("Saving", total) as meter,
        ):
            for _, state in source.values():
                snapshot = store.run(run).save(state, label=label)
                steps.append(snapshot.step)
                meter.tick()
    if as_json:
        say_json({"run": run, "saved": total, "step": snapshot.step, "id": snapshot.id})
    else:
        say(f"Saved {'step' if total == 1 else 'steps'} {ranges(steps)} of ", (run, "bold"), ".")


def _check_states(source: Input, guard: Guard, label: str | None) -> int:
    """Encodes every state and stores none, so that a bad last line leaves nothing behind."""
    total, note = 0, {} if label is None else {"label": label}
    with progress("Checking") as meter:
        for line, state in source.values():
            if type(state) is not dict:
                problem = 'a state must be a JSON object; wrap it, as in {"items": ...}'
                raise InvalidInput(source.at(line, problem))
            try:
                guard.draft(state, note, is_step=True)
            except Error as error:
                raise type(error)(source.at(line, error)) from None
            total += 1
            meter.tick()
    return total


def restore(
    run: RunName,
    step: Step = -1,
    fields: Fields = None,
    location: StoreLocation = None,
    key_file: KeyFile = None,
    as_json: Annotated[bool, typer.Option("--json", help="The output is JSON anyway.")] = False,
) -> None:
    """Print a step's state as JSON, sealed values included.

    It never prints a mask, so give it the key, or choose fields that are not sealed.
    """
    with open_store(location, key_file) as store:
        try:
            _, trees = step_trees(store._engine, run_key(run), step, reveal=True, fields=fields)
        except MissingKey as error:
            hint = "give its key with --key-file, or choose fields that are not sealed with --field"
            raise MissingKey(f"{error}; {hint}") from None
    say_json(plain_state(trees))


def show(
    run: RunName,
    step: Step = -1,
    fields: Fields = None,
    call_id: Annotated[
        str | None,
        typer.Option("--call", metavar="ID", help="Show a call, as `casstore log` numbers it."),
    ] = None,
    subgraph: Annotated[
        str | None,
        typer.Option(
            "--subgraph",
            metavar="NAME",
            help="Show the last call of a LangGraph thread's subgraph. Nest names as 'a|b'.",
        ),
    ] = None,
    reveal: Reveal = False,
    location: StoreLocation = None,
    key_file: KeyFile = None,
    as_json: AsJson = False,
) -> None:
    """Show a step's state, or a call's arguments and result."""
    if call_id is not None and (step != -1 or fields):
        raise UsageError("--call cannot be combined with --step or --field")
    if subgraph is not None and (step != -1 or call_id is not None):
        raise UsageError("--subgraph cannot be combined with --step or --call")
    with open_store(location, key_file) as store:
        engine = store._engine
        if call_id is not None:
            timeline = Timeline(engine, run_key(run))
            call = Entries(engine, timeline, reveal=reveal).of(timeline.call(call_id))
            _say_call(run, call, as_json=as_json)
            return
        view, outcome, subgraphs = engine.log.view(run_key(run)), None, []
        is_thread = view.read_head().kind == LANGGRAPH
        if subgraph is not None and not is_thread:
            raise InvalidInput(f"run {run!r} is not a LangGraph thread, so it has no subgraphs")
        if is_thread and step == -1:
            lane = "" if subgraph is None else subgraph_lane(view, as_text(subgraph))
            outcome = Outcome(engine, view, lane, reveal=reveal)
            step = outcome.standing.checkpoint.step if outcome.standing.checkpoint else step
            subgraphs = [] if lane else open_subgraphs(view, outcome.standing)
        manifest, trees = step_trees(engine, view.key, step, reveal=reveal, fields=fields)
        stored_label = encode_in_memory(manifest.note.get("label"))
        label = to_plain(read_tree(stored_label, unsealer(engine, reveal)))
        has_doubts = bool(outcome and all_doubts(engine.backend, view.head))
    step_id, time, state = manifest.id.hex(), moment(manifest.time), plain_state(trees)
    lane = manifest.note.get("lane", "") if is_thread else ""
    if as_json:
        where: dict[str, Any] = {"run": run, "step": manifest.step, "id": step_id}
        where |= {"lane": lane} if is_thread else {}
        where |= outcome.report() | {"subgraphs": subgraphs} if outcome else {}
        say_json(where | {"time": time, "label": label, "state": state})
        return
    title = f"{run}, step {manifest.step}" + ("" if label is None else f" {brief(label, 80)}")
    title += f", subgraph {lane}" if lane else ""
    say((title, "bold"), (f"  {when(time)} UTC  {size(manifest.size)}  {step_id[:12]}", "dim"))
    if sum(say_outline(name, value) for name, value in state.items()):
        say(_CUT_NOTICE)
    if outcome:
        say_outcome(outcome, with_status=not has_doubts)
    for name in subgraphs:
        say((f"`--subgraph {shlex.quote(name)}` shows the state inside it.", "dim"))


def _say_call(run: str, call: Entry, *, as_json: bool) -> None:
    if as_json:
        say_json({"run": run} | call)
        return
    took = "" if call["seconds"] is None else f"  {duration(call['seconds'])}"
    title = f"{run}, {call['type']} {call['id']}: {call['name']}  "
    say((title, "bold"), status(call["status"]), (f"  {when(call['time'])} UTC{took}", "dim"))
    parts = {"args": call["args"], "result": call["result"]}
    if call["error"]:
        parts = {"args": call["args"], f"raised {call['error']}": call["error_details"]}
    if sum(say_outline(name, value) for name, value in parts.items()):
        say(_CUT_NOTICE)


def diff(
    run: RunName,
    old: Annotated[int, typer.Argument(metavar="A", help="The step to compare from.")],
    new: Annotated[
        int, typer.Argument(metavar="B", help="The step to compare to; -1 is the latest.")
    ],
    reveal: Reveal = False,
    location: StoreLocation = None,
    key_file: KeyFile = None,
    as_json: AsJson = False,
) -> None:
    """Show what changed between two steps."""
    with open_store(location, key_file) as store:
        found = list(changes(store._engine, run_key(run), old, new, reveal=reveal))
    if as_json:
        say_json_list(found)
        return
    was_cut = False
    for change in found:
        if is_of_long_texts(change):
            was_cut |= say_changed_lines(change["path"], change["old"], change["new"])
            continue
        for side, (mark, style) in _SIDES.items():
            if side in change:
                was_cut |= say_outline(change["path"], change[side], mark=mark, style=style)
    say((f"{count(len(found), 'change')}.", "dim"), " ", _CUT_NOTICE if was_cut else "")
