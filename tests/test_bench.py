import json
from pathlib import Path

import pytest

from bench import __main__ as snapshots
from bench import agent_framework, concurrency, folders, sdks, secrets, workloads


@pytest.mark.parametrize(
    ("name", "main", "options"),
    [
        ("snapshots", snapshots.main, ["--workloads", "window", "support", "batch"]),
        ("secrets", secrets.main, []),
        ("concurrency", concurrency.main, ["--parts", "writers"]),
        ("sdks", sdks.main, []),
        ("agent_framework", agent_framework.main, []),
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
