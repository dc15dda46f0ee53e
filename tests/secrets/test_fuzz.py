from contextlib import suppress

import casstore
from casstore._secrets.enforcing import Enforcer, check_seals
from casstore._secrets.keys import key_provider
from casstore._secrets.sealing import Sealer
from casstore._values.tree import read_tree
from tests.log.fuzzing import fuzz

from .stored import KEY

TOKENS = [*"aab0...**?[]()\\ -^$|é\n\0\ud800", "**", ".**.", "*a", "\\.", "\\*", "\\[", "\\]"]


def test_fuzzed_patterns_work_or_are_refused():
    sealer = Sealer(key_provider(KEY))
    value = {"a" * 3000: 1, "b": [{"a": {0: (1,)}}], "\ud800": {"*": 2}}
    for _ in range(20):
        value = {"a": value, "0": [1]}

    def pattern(chance):
        text = "".join(chance.choices(TOKENS, k=chance.randint(1, 5)))
        return text * chance.choice([1, 1, 1, 40]) + chance.choice(["", "a", "b"])

    def case(chance):
        actions = chance.sample(["allow", "encrypt", "drop"], chance.randint(1, 2))
        with suppress(casstore.InvalidInput):
            contract = casstore.Contract(**{action: [pattern(chance)] for action in actions})
            cursor, encoded = contract._root.step("a"), None
            with suppress(casstore.ContractViolation):
                encoded = Enforcer(sealer).encode(value, cursor, ("a",))
            if encoded is not None:
                check_seals(read_tree(encoded), cursor, ("a",), contract.encrypt)

    fuzz(case, 2500)
