import json
import os
import subprocess
import sys
from pathlib import Path

from agent_framework import WorkflowCheckpoint

ROOT = Path(__file__).parents[2]


def checkpoint(id="c1", workflow="flow", parent=None, second=0, **fields):
    fields.setdefault("timestamp", f"2026-01-01T00:{second // 60:02}:{second % 60:02}+00:00")
    return WorkflowCheckpoint(workflow, "graph", id, parent, **fields)


def spelled(value):
    """For comparing types and all, since messages and events have no `==`."""
    if isinstance(value, dict):
        return type(value), [(key, spelled(item)) for key, item in value.items()]
    if isinstance(value, list | tuple):
        return type(value), [spelled(item) for item in value]
    if isinstance(value, WorkflowCheckpoint):
        return spelled(value.to_dict())
    if type(value).__module__.startswith("agent_framework") and hasattr(value, "__dict__"):
        attributes = {k: v for k, v in sorted(vars(value).items()) if k != "raw_representation"}
        return type(value), value if hasattr(value, "_value_") else spelled(attributes)
    return type(value), value


def python(*arguments, **environment):
    return subprocess.run(
        [sys.executable, *map(str, arguments)],
        cwd=ROOT,
        env={**os.environ, **environment},
        capture_output=True,
        text=True,
        timeout=300,
    )


def in_new_process(location, jobs, **environment):
    """Each job is a workflow's name, and the checkpoint to resume from or None."""
    module = "tests.agent_framework_storage.workflows"
    return python("-m", module, location, json.dumps(jobs), **environment)
