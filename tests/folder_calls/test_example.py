import os
import subprocess
import sys
import time
from pathlib import Path

from .support import files, lose

EXAMPLE = Path(__file__).parents[2] / "docs/examples/coding_agent.py"


def agent(directory, location, pause):
    directory.mkdir(exist_ok=True)
    variables = os.environ | {"CASSTORE_STORE": location, "PAUSE": str(pause)}
    command = [sys.executable, EXAMPLE]
    return subprocess.Popen(
        command, cwd=directory, env=variables, stdout=subprocess.PIPE, text=True
    )


def test_the_agent_is_killed_loses_its_folder_and_ends_with_the_same_files(new_location, tmp_path):
    whole, broken, location = tmp_path / "whole", tmp_path / "broken", new_location()
    lease = 0.5 if "://" in location else 0
    location += f"&lease={lease}" if lease else ""
    expected = agent(whole, new_location(), 0).communicate(timeout=60)[0].splitlines()

    with agent(broken, location, 0.3) as child:
        printed = [child.stdout.readline().rstrip() for _ in range(3)]
        child.kill()
    lose(broken / "workspace")
    time.sleep(2 * lease)
    rest = agent(broken, location, 0).communicate(timeout=60)[0].splitlines()

    assert printed == expected[:3]
    assert rest in (expected[2:], expected[3:])  # the kill may have come late
    assert files(broken / "workspace") == files(whole / "workspace")
    assert files(broken / "workspace")["test.log"] == "failed\npassed\n"
    assert os.access(broken / "workspace/src/add.sh", os.X_OK)
