import json
import subprocess
import sys
from pathlib import Path

import pytest

from bench import __main__ as snapshots
from bench import agent_framework, concurrency, folders, fuzz, sdks, secrets, workloads
from bench.growth import __main__ as growth
from tests.support.fresh import ROOT


def run_alone(command):
    """For one that forks: its children would inherit the tests' heap, which passes their cap."""
    module, *options = command.split()
    arguments = [sys.executable, "-m", f"bench.{module}", *options]
    done = subprocess.run(arguments, cwd=ROOT, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize(
    ("name", "main", "options"),
    [
        ("snapshots", snapshots.main, ["--workloads", "window", "support", "batch"]),
        ("secrets", secrets.main, []),
        ("concurrency", concurrency.main, ["--parts", "writers"]),
        ("sdks", sdks.main, []),
        ("agent_framework", agent_framework.main, []),
        ("fuzz", fuzz.main, []),
    ],
)
def test_a_benchmark_runs_on_generated_data_and_says_so(name, main, options, tmp_path):
    main([*options, "--steps", "2", "--out", str(tmp_path)])
    written = json.loads((tmp_path / f"{name}.json").read_text())
    assert written["generated"]
    assert written["targets"]
    assert "on generated data" in (tmp_path / f"{name}.md").read_text()


def test_the_folder_benchmark_runs_on_a_given_tree(tmp_path):
    tree = Path(json.__file__).parent
    folders.main(["--tree", str(tree), "--megabytes", "2", "--steps", "2", "--out", str(tmp_path)])
    written = json.loads((tmp_path / "folders.json").read_text())
    assert written["results"]["files"] == len(folders.files_in(tree))
    assert len(written["targets"]) == 7


def test_the_window_holds_the_first_message_and_the_latest_hundred():
    [(_, messages)] = workloads.transcripts(None, "coding")
    *_, (_, state) = workloads.window(None).steps()
    assert state["messages"] == messages[:1] + messages[-100:]


def test_the_growth_benchmark_times_every_operation(tmp_path):
    run_alone(f"growth --steps 200 --samples 1 --no-postgres --out {tmp_path}")
    results = json.loads((tmp_path / "growth.json").read_text())["results"]
    cases = growth.CASES.values()
    assert len(results) == sum(len([*case.single, *case.whole, *case.once]) for case in cases)
    assert all(result["few_s"] > 0 < result["many_s"] for result in results)


def test_the_viewer_benchmark_opens_every_view(tmp_path):
    run_alone(f"viewer --steps 60 --samples 1 --out {tmp_path}")
    views = json.loads((tmp_path / "viewer.json").read_text())["results"]["views"]
    assert all(0 < view["bytes"] < 1_000_000 for view in views.values())


@pytest.mark.parametrize(
    "command",
    ["bit_flips --flips 2 --truncations 1", "cli_damage --trials 1", "soak --kills 2"],
)
def test_a_soak_runs_and_finds_nothing(command):
    assert run_alone(command)
