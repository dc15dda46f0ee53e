"""Seeded stand-ins for the public data, with its shapes and about its sizes."""

import json
import random
from itertools import accumulate

_ONSETS = ["", *"bcdfghlmnprstvw", "ch", "pr", "sh", "st", "th", "tr"]
_RIMES = ["a", "e", "i", "o", "al", "an", "ar", "ed", "en", "er", "es", "in", "ion", "or", "ut"]
_CODE = [
    "def {0}(self, {1}, {2}=None):",
    "    {0} = self.{1}({2})",
    "    if {0} is not None and {1}:",
    "        return {0}.{1}({2})",
    "    for {0} in self.{1}:",
    "        raise ValueError({0!r})",
    "    self.assertEqual({0}.{1}, {2})",
    "from {0}.{1} import {2}",
]


class _Author(random.Random):
    """Words follow Zipf's law, so that the text compresses about as well as prose does."""

    def __init__(self, seed):
        super().__init__(seed)
        self._words = [self._coin(1 + (rank > 60) + (rank > 1500)) for rank in range(3000)]
        self._weights = list(accumulate(rank**-1.2 for rank in range(1, 3001)))

    def _coin(self, syllables):
        return "".join(self.choice(_ONSETS) + self.choice(_RIMES) for _ in range(syllables))

    def words(self, count):
        return self.choices(self._words, cum_weights=self._weights, k=count)

    def prose(self, sentences):
        lengths = (self.randint(6, 18) for _ in range(sentences))
        return " ".join(" ".join(self.words(n)).capitalize() + "." for n in lengths)

    def source_file(self, lines):
        names = ["_".join(self.words(2)) for _ in range(40)]
        return [self.choice(_CODE).format(*self.choices(names, k=3)) for _ in range(lines)]

    def token(self, length):
        return "".join(self.choices("ABCDEFGHJKLMNPQRSTUVWXYZ0123456789", k=length))

    def date(self):
        return f"2024-{self.randint(1, 12):02}-{self.randint(1, 28):02}"

    def tool_use(self, said, name, args, result):
        call = {"id": f"call_{self.token(24)}", "name": name, "args": args}
        return [
            {"role": "assistant", "content": said, "tool_calls": [call]},
            {"role": "tool", "content": result, "tool_call_id": call["id"], "name": name},
        ]


def coding(seed):
    """An agent that reads overlapping parts of a few files, searches them and runs tests."""
    author = _Author(f"coding {seed}")
    files = {"/".join(author.words(3)) + ".py": author.source_file(400) for _ in range(16)}
    messages = [{"role": "user", "content": author.prose(30)}]
    for _ in range(409):
        path = author.choice(list(files))
        lines, roll = list(enumerate(files[path], 1)), author.random()
        if roll < 0.5:
            start, count = author.randrange(300), int(author.lognormvariate(4.2, 0.8))
            name, args = "read_file", {"path": path, "offset": start, "limit": count}
            result = "\n".join(f"{n:6}\t{line}" for n, line in lines[start : start + count])
        elif roll < 0.8:
            word = max(author.choice(files[path]).split(), key=len)[:8]
            name, args = "shell", {"command": f"grep -n '{word}' {path}"}
            result = "\n".join([f"{path}:{n}:{line}" for n, line in lines if word in line][:25])
        else:
            name, args = "shell", {"command": f"python -m pytest tests/{path}"}
            tests = ("_".join(author.words(3)) for _ in range(author.randint(1, 30)))
            result = "\n".join(f"tests/{path}::test_{test} PASSED" for test in tests)
        messages += author.tool_use(author.prose(author.randint(0, 4)), name, args, result)
    return [(f"generated/coding-{seed}", messages)]


def support():
    """Short conversations under one long system prompt, which look up shared records."""
    author = _Author("support")
    system = {"role": "system", "content": author.prose(100)}
    reservations = list(world()["reservations"].items())[:150]
    runs = []
    for number in range(200):
        messages = [dict(system)]
        for _ in range(author.randint(2, 14)):
            messages.append({"role": "user", "content": author.prose(author.randint(1, 2))})
            if author.random() < 0.6:
                key, found = author.choice(reservations)
                messages += author.tool_use("", "get_reservation", {"id": key}, json.dumps(found))
            messages.append({"role": "assistant", "content": author.prose(author.randint(2, 7))})
        runs.append((f"generated/support-{number}", messages))
    return runs


def world():
    """An airline's database."""
    author = _Author("world")
    airports = [author.token(3) for _ in range(20)]
    flights = {f"HAT{n:03}": _flight(author, airports) for n in range(300)}
    users = {f"{'_'.join(author.words(2))}_{1000 + n}": _user(author) for n in range(500)}
    reservations = {author.token(6): _reservation(author, flights, users) for _ in range(2000)}
    return {"flights": flights, "reservations": reservations, "users": users}


def _flight(author, airports):
    def by_cabin(low, high):
        return {cabin: author.randint(low, high) for cabin in ("basic", "economy", "business")}

    origin, destination = author.sample(airports, 2)
    dates = {
        f"2024-05-{day:02}": {
            "status": "available",
            "available_seats": by_cabin(0, 20),
            "prices": by_cabin(50, 500),
        }
        for day in range(1, 31)
    }
    return {"origin": origin, "destination": destination, "dates": dates}


def _user(author):
    first, last, street, city = author.words(4)
    return {
        "name": {"first_name": first.title(), "last_name": last.title()},
        "address": {"street": f"{author.randint(1, 999)} {street.title()} Road", "city": city},
        "email": f"{first}.{last}{author.randint(1000, 9999)}@example.com",
        "dob": author.date(),
        "membership": author.choice(["regular", "silver", "gold"]),
    }


def _reservation(author, flights, users):
    user = author.choice(list(users))
    legs = [
        {
            "flight_number": number,
            "origin": flights[number]["origin"],
            "destination": flights[number]["destination"],
            "date": author.date(),
            "price": author.randint(50, 2000),
        }
        for number in author.sample(list(flights), author.randint(1, 4))
    ]
    return {
        "user_id": user,
        "cabin": author.choice(["basic", "economy", "business"]),
        "flights": legs,
        "passengers": [{**users[user]["name"], "dob": users[user]["dob"]}],
        "payment_history": [{"payment_id": f"card_{author.token(7)}", "amount": legs[0]["price"]}],
        "created_at": author.date(),
        "insurance": author.choice(["yes", "no"]),
    }


def records():
    """Customers' questions, grouped by intent."""
    author = _Author("records")
    intents = ["_".join(author.words(3)) for _ in range(77)]
    return [{"text": author.prose(1), "category": intent} for intent in intents for _ in range(40)]
