"""Retrieval spans."""

from fractions import Fraction

from langchain_core.documents import Document
from langchain_core.retrievers import BaseRetriever
from langchain_core.tools import tool

from lanetrace_otel import instrument
from lanetrace_otel.testing import call
from support.agents import build_agent, get_single, parse_attribute

DOCUMENTS = "gen_ai.retrieval.documents"


class StaticRetriever(BaseRetriever):
    documents: list

    def _get_relevant_documents(self, query):
        return self.documents


def run_retrievers(traced, *retrievers):
    @tool
    def search() -> str:
        """Search."""
        return str(sum(len(retriever.invoke("rain")) for retriever in retrievers))

    build_agent(call("search"), "Done", tools=[search]).invoke({"messages": "Hi"})
    return traced.named("retrieval")


def test_each_retriever_is_named(traced):
    retrievers = (
        StaticRetriever(documents=[], name="manuals"),
        StaticRetriever(documents=[]).with_config(run_name="tickets"),
        StaticRetriever(documents=[]),
    )
    names = [span.attributes["lanetrace.retrieval.name"] for span in run_retrievers(traced, *retrievers)]
    assert names == ["manuals", "tickets", "StaticRetriever"]


def test_long_texts_are_truncated_before_ids_and_scores(traced):
    documents = [Document('é "x" ' * 900, id=f"doc-{n}", metadata={"score": n / 8, "source": "a.md"}) for n in range(4)]
    span = get_single(run_retrievers(traced, StaticRetriever(documents=documents)))
    recorded = parse_attribute(span, DOCUMENTS)
    assert [(each["id"], each["score"], each["source"]) for each in recorded] == [
        (f"doc-{n}", n / 8, "a.md") for n in range(4)
    ]
    assert all(each["content"].startswith('é "x" é') and each["content"].endswith("…") for each in recorded)
    assert len(span.attributes[DOCUMENTS]) <= 500


def test_many_documents_are_recorded_without_text(traced):
    documents = [Document("text", metadata={"id": n, "relevance_score": Fraction(1, 2)}) for n in range(40)]
    recorded = parse_attribute(get_single(run_retrievers(traced, StaticRetriever(documents=documents))), DOCUMENTS)
    assert recorded == [{"id": str(n), "score": 0.5} for n in range(40)]


def test_excess_documents_are_counted_and_truncated(traced):
    span = get_single(
        run_retrievers(traced, StaticRetriever(documents=[Document("text", id=f"{n:036}") for n in range(5000)]))
    )
    recorded = parse_attribute(span, DOCUMENTS)
    assert (recorded[0], recorded[-1], span.attributes["lanetrace.retrieval.count"]) == ({"id": "0" * 36}, "…", 5000)
    assert len(span.attributes[DOCUMENTS].encode()) <= 2048


def test_text_view_of_direct_retrieval_does_not_report_missing_content(traced):
    instrument()
    StaticRetriever(documents=[Document("It rains")]).invoke("rain")
    assert "It rains" in str(traced)
    assert "content was not recorded" not in str(traced)
