"""The contract's rules for a call that a framework's task makes.

Its values come from the state and go back into it, under names that no rule knows.
"""

from functools import lru_cache

from .._secrets.patterns import ANY_KEY, Cursor, Part, Rule

# Seals a value in which an encrypted part may lie anywhere. No pattern can be spelled like this.
WHOLE = Rule("encrypt", "[whole]", ())
SEALING = Cursor.root([WHOLE], allow_all=False)


@lru_cache(maxsize=256)
def widened(root: Cursor) -> Cursor:
    """Any `encrypt` rule seals a value whole, and a `drop` rule holds at any depth of it."""
    rules = []
    for rule in {rule for rule, _ in root.remaining()}:
        if rule.action == "encrypt":
            rules.append(WHOLE)
        elif rule.action == "drop" and not {"args", "result", "error"} & {*rule.parts[1:3]}:
            rules.append(rule._replace(parts=(None, *_below_the_top(rule))))
    return Cursor.root(rules, allow_all=False)


def _below_the_top(rule: Rule) -> list[Part]:
    """From its first named key after the state's field, or all of it if it has none."""
    for at, part in enumerate(rule.parts[1:], 1):
        if part not in (None, ANY_KEY) and not str(part).isdigit():
            return [*rule.parts[at:]]
    return [*rule.parts]
