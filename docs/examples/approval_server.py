"""A web server for a LangGraph agent that refunds an order once a person has approved.

    CASSTORE=refunds.cas uvicorn approval_server:app --workers 2

    POST /chats/ID           {"text": "order-7"}   asks for a refund, and waits for approval
    POST /chats/ID/approval  {"approved": true}    goes on
    GET  /chats/ID

Any worker serves any chat. If a request gets no reply, send it again. The model is a stand-in, so
no API key is needed, and the bank is the file `refunds.log`.
"""

import asyncio
import os
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Annotated

from fastapi import Body, FastAPI, HTTPException
from fastapi.responses import JSONResponse
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, interrupt

import casstore
from casstore.langgraph import CasstoreSaver

BANK = Path("refunds.log")


@casstore.tool
async def ask_model(text):
    await asyncio.sleep(0.05)
    return {"order": text, "cents": 500}


def find_refund(order):
    """Asked if a worker died in the middle of `refund`."""
    if casstore.idempotency_key() not in BANK.read_text():
        raise casstore.NotApplied(order)
    return f"Refunded {order}."


@casstore.effect(id=lambda order: order, reconcile=find_refund)
async def refund(order, cents):
    with BANK.open("a") as bank:
        bank.write(f"{casstore.idempotency_key()} {order} {cents}\n")
    await asyncio.sleep(0.05)
    return f"Refunded {order}."


async def clerk(state):
    # After the approval this node starts again from here, and the model's answer replays.
    plan = await ask_model(state["messages"][-1].text)
    reply = await refund(**plan) if interrupt(plan)["approved"] else "Declined."
    return {"messages": [("ai", reply)]}


builder = StateGraph(MessagesState).add_node(clerk).add_edge(START, "clerk")


@asynccontextmanager
async def lifespan(app):
    BANK.touch()
    async with CasstoreSaver(os.environ.get("CASSTORE", "refunds.cas")) as saver:
        app.state.graph = builder.compile(checkpointer=saver)
        yield


app = FastAPI(lifespan=lifespan)


@app.exception_handler(casstore.InDoubt)
@app.exception_handler(casstore.RunLocked)
async def try_again(request, error):
    """Another worker is in the middle of the refund, or was until it died."""
    return JSONResponse({"detail": "The refund is not settled yet."}, 503, {"Retry-After": "1"})


def thread(chat):
    return {"configurable": {"thread_id": chat}}


@app.get("/chats/{chat}")
async def show(chat: str):
    state = await app.state.graph.aget_state(thread(chat))
    if state.created_at is None:
        raise HTTPException(404, "There is no such chat.")
    return {
        "messages": [message.text for message in state.values.get("messages", [])],
        "waiting_for": [question.value for question in state.interrupts],
    }


@app.post("/chats/{chat}")
async def start(chat: str, text: Annotated[str, Body(embed=True)]):
    is_new = (await app.state.graph.aget_state(thread(chat))).created_at is None
    await app.state.graph.ainvoke({"messages": [text]} if is_new else None, thread(chat))
    return await show(chat)


@app.post("/chats/{chat}/approval")
async def decide(chat: str, approved: Annotated[bool, Body(embed=True)]):
    is_waiting = (await show(chat))["waiting_for"]
    answer = Command(resume={"approved": approved}) if is_waiting else None
    await app.state.graph.ainvoke(answer, thread(chat))
    return await show(chat)
