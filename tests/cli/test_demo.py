import tempfile
from urllib.request import urlopen

from casstore._cli.demo import agent
from tests.support.viewer import serving


def test_the_demo_ends_with_the_command_that_opens_its_store(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    told = cli.ok("demo")
    assert "SIGKILL" in told and "263 calls saved, 1 payment made" in told
    [kept] = tmp_path.iterdir()
    assert told.endswith(f"casstore ui --store {kept}\n")
    with serving(kept) as (url, _), urlopen(url.replace("/?", "/overview?run=demo&")) as page:
        assert "Crashed and resumed" in page.read().decode()


def test_for_a_script_it_leaves_nothing_behind(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    assert cli.json("demo")["payments"] == 1
    assert not list(tmp_path.iterdir())


def test_the_demo_repeats_one_call_and_leaves_other_runs_alone(cli, path):
    cli.save("demo", {"mine": True})
    outcome = cli.json("demo", "--store", path)
    assert outcome["calls_before_kill"] + outcome["calls_after_resume"] == agent.DOCUMENTS + 1
    assert outcome["payments"] == 1
    assert outcome["logical_bytes"] > 10 * outcome["added_bytes"] > 0
    runs = [(run["name"], run["steps"], run["status"]) for run in cli.json("runs")]
    assert runs == [("demo", 1, None), (outcome["run"], 100, "finished")]
