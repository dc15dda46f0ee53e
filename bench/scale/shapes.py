"""Hard cases. Each yields its states, given a source of chance and some messages."""

import random
from itertools import islice

import pydantic
import zstandard

import casstore
from casstore._values.encode import Encoder

from .. import workloads
from ..measure import disk_bytes, latency, timed

RESTORES = 20


class Task(pydantic.BaseModel):
    number: int
    title: str
    done: bool = False


def shuffled_list(chance, messages):
    items = messages[:800]
    for _ in range(30):
        chance.shuffle(items)
        yield {"x": items}


def shuffled_numbers(chance, messages):
    items = list(range(100_000))
    for _ in range(30):
        chance.shuffle(items)
        yield {"x": items}


def new_random_bytes(chance, messages):
    for _ in range(30):
        yield {"x": chance.randbytes(1_000_000)}


def zeros(chance, messages):
    data = bytearray(16_000_000)
    for _ in range(30):
        data[chance.randrange(len(data))] = 1
        yield {"x": bytes(data)}


def int_keyed_dict(chance, messages):
    items = {key: f"value {key}" for key in range(100_000)}
    for step in range(30):
        items[chance.randrange(200_000)] = f"step {step}"
        yield {"x": items}


def small_int_keyed_dicts(chance, messages):
    items = [{1: key, 2: "open"} for key in range(5000)]
    for step in range(30):
        chance.choice(items)[1] = step
        yield {"x": items}


def pydantic_objects(chance, messages):
    tasks = [Task(number=number, title=f"task {chance.random()}") for number in range(5000)]
    for _ in range(30):
        chance.choice(tasks).done = True
        yield {"x": tasks}


def top_level_fields(chance, messages):
    state = {f"field {n}": f"{chance.random()} is its value, for now" for n in range(5000)}
    for step in range(300):
        state[f"field {chance.randrange(5000)}"] = step
        yield state


def growing_top_level(chance, messages):
    state = {}
    for step, message in enumerate(messages):
        state[f"message {step}"] = message
        yield state


def nested_list(chance, messages):
    for step in range(len(messages)):
        yield {"x": {"step": step, "messages": messages[: step + 1], "plan": messages[0]}}


def growing_string(chance, messages):
    text = ""
    for message in messages[:300]:
        text += str(message)
        yield {"x": text}


def scattered_edits(chance, messages):
    items = [chance.random() for _ in range(100_000)]
    for _ in range(200):
        for _ in range(50):
            items[chance.randrange(len(items))] = chance.random()
        yield {"x": items}


SHAPES = [
    *(shuffled_list, shuffled_numbers, new_random_bytes, zeros, int_keyed_dict),
    *(small_int_keyed_dicts, pydantic_objects, top_level_fields, growing_top_level),
    *(nested_list, growing_string, scattered_edits),
]


def plain(scratch, args):
    return _measure_all(scratch, args), []


def sealed(scratch, args):
    contract = casstore.Contract(encrypt=["*"])
    return _measure_all(scratch, args, contract=contract, key=random.Random(0).randbytes(32)), []


def _measure_all(scratch, args, **options):
    [(_, messages)] = workloads.transcripts(args.data, "coding", args.run)
    return [
        _measure(
            scratch / shape.__name__, islice(shape(random.Random(0), messages), args.steps), options
        )
        for shape in SHAPES
    ]


def _measure(path, states, options):
    encodes, saves = [], []
    with casstore.open(path, **options) as store:
        run = store.run("r")
        for state in states:
            encodes.append(timed(Encoder().encode, state))
            saves.append(timed(run.save, state))
        restores = [timed(run.restore, len(saves) * n // RESTORES) for n in range(RESTORES)]
        assert run.restore() == state
    encoded = Encoder().encode(state)
    return {
        "case": path.name.replace("_", " "),
        "steps": len(saves),
        "last state_bytes": len(encoded),
        "its zstd_bytes": len(zstandard.compress(encoded, 3)),
        "disk_bytes": disk_bytes(path),
        "encode": latency(encodes),
        "save": latency(saves),
        "restore": latency(restores),
    }
