"""Real workflows with scripted agents. As a program, it starts or resumes some of them."""

import asyncio
import json
import os
import signal
import sys
from dataclasses import dataclass

from agent_framework import (
    Agent,
    BaseChatClient,
    ChatMiddlewareLayer,
    ChatResponse,
    Content,
    Executor,
    FunctionInvocationLayer,
    Message,
    SubWorkflowRequestMessage,
    SubWorkflowResponseMessage,
    WorkflowBuilder,
    WorkflowContext,
    WorkflowExecutor,
    handler,
    response_handler,
)
from agent_framework.orchestrations import (
    ConcurrentBuilder,
    GroupChatBuilder,
    HandoffAgentUserRequest,
    HandoffBuilder,
    MagenticBuilder,
    MagenticPlanReviewRequest,
    SequentialBuilder,
)

from casstore.agent_framework import CasstoreCheckpointStorage


@dataclass
class Approval:
    question: str
    amounts: dict


class Counter(Executor):
    """Loops up to 6. With KILL_AT set, its process dies in the middle of that round."""

    def __init__(self):
        super().__init__(id="counter")
        self.seen = ()

    @handler
    async def count(self, number: int, ctx: WorkflowContext[int, str]) -> None:
        if os.environ.get("KILL_AT") == str(number):
            os.kill(os.getpid(), signal.SIGKILL)
        self.seen += (number,)
        ctx.set_state("squares", {**ctx.get_state("squares", {}), number: number**2})
        if number < 6:
            await ctx.send_message(number + 1)
        else:
            await ctx.yield_output(repr((self.seen, ctx.get_state("squares"))))

    async def on_checkpoint_save(self):
        return {"seen": self.seen}

    async def on_checkpoint_restore(self, state):
        self.seen = state["seen"]


class Relay(Executor):
    @handler
    async def relay(self, text: str, ctx: WorkflowContext[str]) -> None:
        await ctx.send_message(f"{text}>{self.id}")


class Gather(Executor):
    @handler
    async def gather(self, texts: list[str], ctx: WorkflowContext[None, str]) -> None:
        await ctx.yield_output(" ".join(sorted(texts)))


class Asker(Executor):
    @handler
    async def ask(self, text: str, ctx: WorkflowContext) -> None:
        ctx.set_state("asked", text)
        await ctx.request_info(Approval(text, {1: 2.5}), list[str])

    @response_handler
    async def hear(
        self, request: Approval, answer: list[str], ctx: WorkflowContext[None, str]
    ) -> None:
        await ctx.yield_output(f"{ctx.get_state('asked')} {request} {answer}")


class Answerer(Executor):
    @handler
    async def start(self, text: str, ctx: WorkflowContext[str]) -> None:
        await ctx.send_message(text)

    @handler
    async def answer(
        self, request: SubWorkflowRequestMessage, ctx: WorkflowContext[SubWorkflowResponseMessage]
    ) -> None:
        await ctx.send_message(request.create_response(["granted"]))


class ScriptedClient(FunctionInvocationLayer, ChatMiddlewareLayer, BaseChatClient):
    """Its reply depends on all that it is sent, so a resume that lost a message shows."""

    def __init__(self, script):
        super().__init__()
        self._script = script

    async def _inner_get_response(self, *, messages, **_):
        reply = Message("assistant", [self._script(messages)], raw_representation=object())
        return ChatResponse(messages=[reply], raw_representation=object())


def agent(name, script=None):
    def summary(messages):
        return f"{name} read {len(messages)} of {sum(len(m.text) for m in messages)} letters"

    client = ScriptedClient(script or summary)
    return Agent(
        client, name=name, description=name, require_per_service_call_history_persistence=True
    )


def counter(storage):
    loop = Counter()
    builder = WorkflowBuilder(name="counter", start_executor=loop, checkpoint_storage=storage)
    return builder.add_edge(loop, loop).build(), 0


def fan_in(storage):
    """One branch is longer, so a checkpoint catches the other's message in the edge's buffer."""
    start, short, long, longer = map(Relay, ("start", "short", "long.1", "long.2"))
    builder = WorkflowBuilder(name="fan_in", start_executor=start, checkpoint_storage=storage)
    builder.add_fan_out_edges(start, [short, long]).add_edge(long, longer)
    return builder.add_fan_in_edges([short, longer], Gather("gather")).build(), "go"


def approval(storage):
    asker = Asker("asker")
    builder = WorkflowBuilder(name="approval", start_executor=asker, checkpoint_storage=storage)
    return builder.build(), "pay?"


def nested(storage):
    inner = WorkflowExecutor(
        approval(None)[0], id="inner", allow_direct_output=True, propagate_request=True
    )
    builder = WorkflowBuilder(name="nested", start_executor=inner, checkpoint_storage=storage)
    return builder.build(), "pay?"


def relayed(storage):
    """The parent answers its sub-workflow's request, which travels in messages."""
    parent = Answerer("parent")
    inner = WorkflowExecutor(approval(None)[0], id="inner", allow_direct_output=True)
    builder = WorkflowBuilder(name="relayed", start_executor=parent, checkpoint_storage=storage)
    return builder.add_edge(parent, inner).add_edge(inner, parent).build(), "pay?"


def sequential(storage):
    agents = [agent("writer"), agent("editor")]
    builder = SequentialBuilder(name="sequential", participants=agents, checkpoint_storage=storage)
    return builder.build(), "write a line"


def concurrent(storage):
    agents = [agent("lawyer"), agent("banker")]
    builder = ConcurrentBuilder(name="concurrent", participants=agents, checkpoint_storage=storage)
    return builder.build(), "judge this"


def group_chat(storage):
    builder = GroupChatBuilder(
        name="group_chat",
        participants=[agent("pro"), agent("con")],
        selection_func=lambda state: ("pro", "con")[state.current_round % 2],
        max_rounds=3,
        checkpoint_storage=storage,
        output_from="all",
    )
    return builder.build(), "debate this"


def handoff(storage):
    triage = agent(
        "triage", lambda _: Content.from_function_call("1", "handoff_to_refunds", arguments={})
    )
    builder = HandoffBuilder(
        name="handoff",
        participants=[triage, agent("refunds")],
        checkpoint_storage=storage,
        termination_condition=lambda talk: sum("refunds read" in m.text for m in talk) >= 2,
    )
    return builder.with_start_agent(triage).build(), "I want my money back"


def magentic(storage):
    def manage(messages):
        if "is_request_satisfied" not in messages[-1].text:
            return f"a plan or an answer, from {len(messages)} messages"
        answers = {
            "is_request_satisfied": any("coder read" in message.text for message in messages),
            "is_in_loop": False,
            "is_progress_being_made": True,
            "next_speaker": "coder",
            "instruction_or_question": "go on",
        }
        return json.dumps({key: {"reason": "", "answer": a} for key, a in answers.items()})

    builder = MagenticBuilder(
        name="magentic",
        participants=[agent("coder")],
        manager_agent=agent("manager", manage),
        enable_plan_review=True,
        checkpoint_storage=storage,
    )
    return builder.build(), "fix the bug"


ORCHESTRATIONS = [sequential, concurrent, group_chat, handoff, magentic]
WORKFLOWS = {
    make.__name__: make for make in [counter, fan_in, approval, nested, relayed, *ORCHESTRATIONS]
}


def _answer(request):
    if isinstance(request, MagenticPlanReviewRequest):
        return request.approve()
    if isinstance(request, HandoffAgentUserRequest):
        return request.create_response("order 7")
    return ["yes"]


async def finish(name, storage, checkpoint_id=None):
    """Run from the start or from a checkpoint, answer every request, and return the outputs."""
    workflow, message = WORKFLOWS[name](storage)
    start = {"checkpoint_id": checkpoint_id} if checkpoint_id else {"message": message}
    result = await workflow.run(**start)
    outputs = result.get_outputs()
    while requests := result.get_request_info_events():
        result = await workflow.run(responses={r.request_id: _answer(r.data) for r in requests})
        outputs += result.get_outputs()
    return [getattr(output, "text", output) for output in outputs]


async def _main(location, jobs):
    with CasstoreCheckpointStorage(location) as storage:
        print(json.dumps([await finish(name, storage, start) for name, start in json.loads(jobs)]))


if __name__ == "__main__":
    # Through its real name, which is the one that stored classes have.
    from tests.agent_framework_storage import workflows

    asyncio.run(workflows._main(*sys.argv[1:]))
