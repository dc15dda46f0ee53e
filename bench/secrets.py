"""What contracts and encryption cost, beside the same saves without them."""

import os
import tempfile
from contextlib import ExitStack
from pathlib import Path

import ormsgpack

import casstore
from casstore import Contract

from . import measure, workloads
from .measure import Target, disk_bytes, in_turn, latency, size_text, timed

PLAIN, ENCRYPTED, LITERAL = "no contract", "encrypt messages", "a few literal paths"


def _coding_contracts():
    return {ENCRYPTED: Contract(encrypt=["messages"])}


def _world_contracts(state):
    first, second = list(state["world"]["users"])[:2]
    return {
        LITERAL: Contract(
            allow=["step", "world.flights", "world.reservations", "world.users"],
            encrypt=[f"world.users.{first}.email"],
            drop=[f"world.users.{second}.dob", "world.api_key"],
        ),
        "encrypt world.users.*.email": Contract(encrypt=["world.users.*.email"]),
        "drop **.api_key, which is absent": Contract(drop=["**.api_key"]),
        "encrypt **.email, in every user": Contract(encrypt=["**.email"]),
        "drop **.*_token, a wildcard key": Contract(drop=["**.*_token"]),
    }


def compare(workload, contracts):
    """Every state is saved under each contract in turn, so that all meet the same noise."""
    contracts = {PLAIN: None, **contracts}
    seconds, key = {name: [] for name in contracts}, os.urandom(32)
    with tempfile.TemporaryDirectory() as scratch:
        paths = {name: Path(scratch, str(number)) for number, name in enumerate(contracts)}
        with ExitStack() as stack:
            stores = {
                name: stack.enter_context(casstore.open(paths[name], contract=contract, key=key))
                for name, contract in contracts.items()
            }
            for turn, (run, state) in enumerate(workload.steps()):
                for name, store in in_turn(turn, stores.items()):
                    seconds[name].append(timed(store.run(run).save, state))
            for name, contract in contracts.items():
                if not (contract and contract.drop) and stores[name].run(run).restore() != state:
                    raise SystemExit(f"the last step did not come back under: {name}")
        plain = latency(seconds[PLAIN])["median_ms"]
        results = {
            name: {**latency(seconds[name]), "bytes": disk_bytes(paths[name])} for name in paths
        }
    for result in results.values():
        result["ratio"] = result["median_ms"] / plain
    return {"final_state_bytes": len(ormsgpack.packb(state)), "contracts": results}


def targets(coding, world):
    encrypted = coding["contracts"][ENCRYPTED]
    size, save = encrypted["bytes"] / coding["final_state_bytes"], encrypted["ratio"]
    added = world["contracts"][LITERAL]["ratio"] - 1
    return [
        Target("coding, encrypted: at most 3 x its final state", f"{size:.2f} x", size <= 3),
        Target("coding, encrypted: median save within 3 x", f"{save:.2f} x", save <= 3),
        Target("world, literal paths: under 25% more a save", f"{added:+.0%}", added < 0.25),
    ]


def _table(workload, result):
    rows = [
        [
            name,
            size_text(found["bytes"]),
            f"{found['median_ms']:.2f}",
            f"{found['p99_ms']:.2f}",
            f"{found['ratio']:.2f} x",
        ]
        for name, found in result["contracts"].items()
    ]
    title = f"{workload}, final state {size_text(result['final_state_bytes'])}"
    return measure.table([title, "Size", "Median save, ms", "p99, ms", "Ratio"], rows)


def main(argv=None):
    args = measure.options(__doc__).parse_args(argv)
    coding = workloads.coding(args.data, args.run).first(args.steps)
    world = workloads.world(args.data).first(args.steps)
    _, state = next(world.steps())
    results = {
        "coding": compare(coding, _coding_contracts()),
        "world": compare(world, _world_contracts(state)),
    }
    tables = [_table(*item) for item in results.items()]
    met = targets(**results)
    measure.report("secrets", results, tables, data=args.data, targets=met, out=args.out)


if __name__ == "__main__":
    main()
