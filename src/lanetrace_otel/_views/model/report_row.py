"""One group of a report."""

from dataclasses import dataclass
from datetime import datetime

from lanetrace_otel._views.model.totals import Totals


@dataclass(frozen=True, slots=True)
class ReportRow:
    key: str | None  # None for the runs without the key
    run_count: int
    totals: Totals
    duration_p50_ms: float | None
    duration_p95_ms: float | None
    duration_max_ms: float | None
    end_reasons: dict[str, int]
    mean_scores: dict[str, float]
    mean_result_chars: int | None  # only in a report by tool
    max_result_chars: int | None
    first_start_time: datetime
    last_start_time: datetime

    @property
    def cost_per_run_usd(self) -> float | None:
        return None if self.totals.cost_usd is None else round(self.totals.cost_usd / self.run_count, 10)
