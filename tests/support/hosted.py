"""One traced agent as a WSGI application, an ASGI one and a Celery task. OTEL_* variables say where spans go."""

import asyncio
import os
import time
from pathlib import Path

from celery import Celery
from fastapi import FastAPI
from langchain_core.tools import tool

from lanetrace_otel.testing import call
from support.agents import build_agent

DIRECTORY = Path(os.environ["HOSTED_DIRECTORY"])
HELLO = {"messages": "Hi"}


@tool
def block() -> str:
    """Wait until the test deletes the file named block."""
    (DIRECTORY / f"entered-{os.getpid()}-{time.monotonic_ns()}").touch()
    while (DIRECTORY / "block").exists():
        time.sleep(0.01)
    return "ok"


agent = build_agent(call("block"), "Done.", tools=[block])
if os.environ.get("HOSTED_WARM_UP"):
    agent.invoke(HELLO)


def wsgi_app(environ, start_response):
    if environ["PATH_INFO"] == "/run":
        agent.invoke(HELLO)
    start_response("200 OK", [])
    return [b"ok"]


asgi_app = FastAPI()


@asgi_app.get("/run")
async def run_async():
    await agent.ainvoke(HELLO)


@asgi_app.get("/run-sync")
def run_sync():
    agent.invoke(HELLO)


celery_app = Celery(broker="filesystem://")
celery_app.conf.broker_transport_options = {
    **dict.fromkeys(("data_folder_in", "data_folder_out"), str(DIRECTORY / "broker")),
    "control_folder": str(DIRECTORY / "control"),
    "polling_interval": 0.05,
}


@celery_app.task(name="run")
def run_task(is_async):
    asyncio.run(agent.ainvoke(HELLO)) if is_async else agent.invoke(HELLO)
