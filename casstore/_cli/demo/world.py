"""The outside world: it answers the agent's calls, counts them, and kills the agent."""

import json
import os
import random
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from ..._errors import Error
from . import agent

_VENDORS = ("Alder Freight", "Birch & Sons", "Cedar Labs", "Dogwood Print", "Elm Catering")
_GOODS = ("toner", "pallets", "cabling", "desk lamps", "coffee", "licences", "gloves", "paper")
_TERMS = ("Payable within 30 days of receipt.", "Payable on delivery.", "2% off within 10 days.")


@dataclass
class Attempt:
    """The calls that reached the world from one process."""

    extracted: list[int] = field(default_factory=list)
    payments: int = 0


def invoice(document: int) -> dict[str, Any]:
    chance = random.Random(document)
    items: list[dict[str, Any]] = [
        {"item": goods, "quantity": chance.randint(1, 40), "unit_cents": chance.randint(99, 9999)}
        for goods in chance.sample(_GOODS, chance.randint(2, 5))
    ]
    return {
        "number": f"inv-{document}",
        "vendor": chance.choice(_VENDORS),
        "cents": sum(item["quantity"] * item["unit_cents"] for item in items),
        "terms": chance.choice(_TERMS),
        "items": items,
    }


def run_agent(
    location: str, name: str, kill_at: int | None, seen: Callable[[int], None]
) -> Attempt:
    """With `kill_at`, the agent gets SIGKILL while it waits for that document."""
    attempt = Attempt()
    with subprocess.Popen(
        [sys.executable, "-P", "-m", agent.__name__],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        errors="replace",
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},  # this very casstore
        start_new_session=True,  # Ctrl-C is for the parent to handle
    ) as child:
        assert child.stdin and child.stdout and child.stderr
        try:
            print(json.dumps([location, name]), file=child.stdin, flush=True)
            for line in child.stdout:
                call, subject, *_ = json.loads(line)
                if call == "pay":
                    attempt.payments += 1
                    answer = {"paid": subject}
                else:
                    attempt.extracted.append(subject)
                    seen(subject)
                    if subject == kill_at:
                        return attempt
                    answer = invoice(subject)
                print(json.dumps(answer), file=child.stdin, flush=True)
            complaint = child.stderr.read().strip().rpartition("\n")[2]
            if child.wait():
                raise Error(f"the demo's agent failed: {complaint or child.returncode}")
        finally:
            child.kill()
    return attempt
