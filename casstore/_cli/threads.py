"""Says why a LangGraph thread has stopped."""

from .._format import heads
from .._inspection.threads import MAX_QUESTION, Outcome, error_text, question_text
from .._kinds.langgraph.standing import UNFINISHED
from .output import say

_ENDINGS = {
    heads.FINISHED: (("Done: ", "bold green"), "the graph has run to its end."),
    UNFINISHED: (
        ("Unfinished: ", "bold yellow"),
        "the graph is running, was cut off, or is paused before a node.",
    ),
}


def say_outcome(outcome: Outcome, *, with_status: bool) -> None:
    for error in outcome.errors:
        first, *rest = error_text(error).split("\n")
        say()
        say(("Failed: ", "bold red"), first)
        for line in rest:
            say(line)
    for question in outcome.interrupts:
        say()
        say(("Waiting: ", "bold yellow"), question_text(question, MAX_QUESTION))
    if with_status and outcome.standing.status in _ENDINGS:
        say()
        say(*_ENDINGS[outcome.standing.status])
