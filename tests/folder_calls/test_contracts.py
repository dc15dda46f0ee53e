"""What a contract hides in a folder stays out of the log, however a call comes by the folder."""

import pytest

import casstore
from casstore import Contract
from tests.support.crashing import die, killed
from tests.support.internals import everything_in

from .support import append, files, lose

pytestmark = pytest.mark.filterwarnings("error::casstore.ReplayWarning")

KEY = bytes(range(32))


def shell(command, cwd, options, is_fatal):
    work = cwd or options["folders"][0]
    append(work, f"CANARY-CONTENT-{command}", f"private/CANARY-NAME-{command}")
    append(work, f"public-{command}")
    if is_fatal:
        die()
    return sorted(files(work))


@pytest.mark.parametrize("action", ["drop", "encrypt"])
@pytest.mark.parametrize(
    "rule",
    [
        "shell.args.cwd.private",
        "cwd.private",
        "**.private",
        "work.private",  # as the state names it
        "work",
        "shell.args",
        "shell.args.options.folders.*.private",
        "shell.args.options.folders.0",
        "shell.args.options",
    ],
)
def test_nothing_leaks_through_the_log(rule, action, record, work, path):
    tool = casstore.tool(lambda **given: len(shell(**given)), name="shell", ignore=["is_fatal"])
    is_deep = "options" in rule

    def job(fatal):
        with record(contract=Contract(**{action: [rule]}), key=KEY) as run:
            folder = run.resume({"work": work})["work"]
            cwd, options = (None, {"folders": [folder]}) if is_deep else (folder, None)
            for command in range(3):
                tool(command=command, cwd=cwd, options=options, is_fatal=command == fatal)

    killed(job, 1)
    killed(job, 2)  # which rescues the half-made edits
    lose(work)
    job(None)
    stored = everything_in(path)
    assert b"CANARY" not in stored
    assert (b"public-0" in stored) == rule.endswith("private")
    if action == "encrypt" or rule.endswith("private"):
        found = files(work)
        assert found.pop("log") == "public-0public-1public-2"
        assert len(found) == (3 if action == "encrypt" else 1)


def test_an_effect_s_own_record_holds_no_files(record, work, path):
    publish = casstore.effect(id=lambda: 1, name="publish")(
        lambda work: append(work, "CANARY", "private")
    )
    with record(contract=Contract(drop=["work.private"])):
        publish(work)
    assert b"CANARY" not in everything_in(path)


def test_an_allowlist_reaches_a_folder_by_its_path_in_an_argument(record, work):
    contract = Contract(allow=["touch.args.options.work", "touch.result"])
    for _ in range(2):
        lose(work)
        with record(contract=contract) as run:
            run.call("touch", lambda options: append(options["work"], 1), {"work": work})
        assert files(work) == {"log": "1"}


def test_a_returned_folder_with_a_dropped_file_still_replays(record, work, tally, path):
    def clone():
        tally.add("clone")
        append(work, "CANARY", "private")
        append(work, "public")
        return work

    for _ in range(2):
        lose(work)
        with record(contract=Contract(drop=["**.private"])) as run:
            run.call("clone", clone)
    assert (files(work), tally["clone"]) == ({"log": "public"}, 1)
    assert b"CANARY" not in everything_in(path)
