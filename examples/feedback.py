"""A service returns each answer with its trace, and attaches the user's thumbs-down to that trace later.

Needs fastapi and httpx.
"""

from typing import Annotated

from fastapi import Body, FastAPI, HTTPException
from fastapi.testclient import TestClient
from langchain.agents import create_agent

import lanetrace_otel
from lanetrace_otel.testing import ScriptedModel

app = FastAPI()
agent = create_agent(ScriptedModel("Sydney."), middleware=[lanetrace_otel.LaneTraceMiddleware(project="quiz")])


@app.post("/ask")
async def ask(question: Annotated[str, Body(embed=True)]) -> dict[str, str | None]:
    with lanetrace_otel.watch() as run:
        result = await agent.ainvoke({"messages": question})
    # The trace id is for searching. The client sends the traceparent back with its feedback.
    return {"answer": result["messages"][-1].text, "trace_id": run.trace_id, "traceparent": run.traceparent}


@app.post("/feedback", status_code=204)
def feedback(
    traceparent: Annotated[str | None, Body()], helpful: Annotated[bool, Body()], comment: Annotated[str, Body()] = ""
) -> None:
    try:
        lanetrace_otel.score(traceparent, "helpful", int(helpful), comment=comment, project="quiz")
    except ValueError as error:
        raise HTTPException(422, "traceparent must be the value that /ask returned") from error


if __name__ == "__main__":
    client = TestClient(app)
    response = client.post("/ask", json={"question": "What is the capital of Australia?"}).json()
    print(response)
    thumbs_down = {"traceparent": response["traceparent"], "helpful": False, "comment": "It is Canberra"}
    client.post("/feedback", json=thumbs_down).raise_for_status()
