"""The example server, under uvicorn's two workers, one of which is killed."""

import asyncio
import os
import re
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx2

import casstore

EXAMPLES = Path(__file__).parents[2] / "docs" / "examples"
CHATS = [f"chat-{number}" for number in range(200)]


@contextmanager
def serving(folder, location):
    """Gives its URL, and the ids of its workers."""
    log = folder / "server.log"
    command = [sys.executable, "-m", "uvicorn", "approval_server:app", "--app-dir", EXAMPLES]
    command += ["--port", "0", "--workers", "2", "--timeout-worker-healthcheck", "60"]
    environment = {**os.environ, "CASSTORE": location}
    with log.open("w") as file:
        server = subprocess.Popen(
            command, cwd=folder, env=environment, stdout=file, stderr=file, start_new_session=True
        )
    try:
        deadline = time.monotonic() + 60
        while log.read_text().count("startup complete") < 2:
            assert server.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.05)
        workers = re.findall(r"Started server process \[(\d+)\]", log.read_text())
        yield re.search(r"http://\S+", log.read_text())[0], list(map(int, workers))
    finally:
        os.killpg(server.pid, signal.SIGKILL)
        server.wait()
    assert "Traceback" not in log.read_text()


class Customers:
    def __init__(self, url):
        limits = httpx2.Limits(max_connections=None, max_keepalive_connections=0)
        self.client = httpx2.AsyncClient(base_url=url, timeout=90, limits=limits, trust_env=False)
        self.unanswered = 0

    async def request(self, method, path, body=None):
        while True:
            with suppress(httpx2.NetworkError, httpx2.RemoteProtocolError):
                reply = await self.client.request(method, path, json=body)
                if reply.status_code != 503:
                    return reply.raise_for_status().json()
            self.unanswered += 1
            await asyncio.sleep(0.3)

    async def ask(self, chat):
        asked = await self.request("POST", f"/chats/{chat}", {"text": chat})
        assert asked["waiting_for"] == [{"order": chat, "cents": 500}]

    async def approve(self, chat):
        done = await self.request("POST", f"/chats/{chat}/approval", {"approved": True})
        assert done == {"messages": [chat, f"Refunded {chat}."], "waiting_for": []}
        return done


async def kill_amid_refunds(bank, victim, other):
    while bank.read_text().count("\n") < 20:
        await asyncio.sleep(0.005)
    os.kill(victim, signal.SIGKILL)
    os.kill(other, signal.SIGCONT)


def test_200_conversations_lose_nothing_and_repeat_no_refund(tmp_path, location):
    bank = tmp_path / "refunds.log"

    async def main(url, workers):
        customers = Customers(url)
        async with customers.client, asyncio.timeout(150):
            await asyncio.gather(*map(customers.ask, CHATS))
            os.kill(workers[1], signal.SIGSTOP)  # so that the first dies with work in hand
            *done, _ = await asyncio.gather(
                *map(customers.approve, CHATS), kill_amid_refunds(bank, *workers)
            )
            shown = (customers.request("GET", f"/chats/{chat}") for chat in CHATS)
            assert await asyncio.gather(*shown) == done
        assert customers.unanswered

    with serving(tmp_path, location) as (url, workers):
        asyncio.run(main(url, workers))
    assert sorted(line.split()[1] for line in bank.read_text().splitlines()) == sorted(CHATS)
    with casstore.open(location) as store:
        assert store.verify().ok
        assert {len(list(store.run(chat).calls(name="ask_model"))) for chat in CHATS} == {1}
