import io
from dataclasses import replace

import numpy as np
import pytest
from answers.cache_aside import Plain
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.image import imread
from matplotlib.text import Text
from services import Locked

from stampede import (
    Burst,
    Flush,
    Kill,
    QueryStarts,
    Scenario,
    StampedeError,
    Traffic,
    chart,
    compare,
    simulate,
    timeline,
)
from stampede.trace import most_at_once
from stampede.view import series
from stampede.view.charts import Redrawer


@settings(derandomize=True, database=None, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 99), st.integers(1, 30)), max_size=30))
def test_no_spike_is_lost_however_coarse_the_slices(pieces):
    spans = [(start, start + length) for start, length in pieces]
    assert series.peaks(spans, np.linspace(0, 100, 4)).max() == most_at_once(spans)


def test_what_is_plotted_is_what_the_trace_says():
    trace = simulate(Plain, Scenario([Traffic(2_000, 0.2)]))
    whole = np.array([0, trace.end])
    assert [level.max() for level in series.database_load(trace, whole)] == [20, trace.peak_queries]
    assert np.ravel(series.latency_ms(trace, whole)) == pytest.approx([trace.p50_ms, trace.p99_ms], abs=0.01)
    assert list(series.endings(trace, whole).flat) == [trace.ok - trace.db_queries, trace.db_queries, 0, 0, 0, 0]


@pytest.mark.parametrize("service", [Plain, Locked])
def test_a_programs_queries_answer_as_many_requests_though_they_name_none(service):
    trace = simulate(service, Scenario([Traffic(500, 0.2, keys=2)]))
    from_outside = replace(trace, live=True, queries=[replace(query, request=None) for query in trace.queries])
    assert sum(series.ending_kinds(from_outside)) == sum(series.ending_kinds(trace)) == trace.db_queries


def test_defences_stand_side_by_side_on_shared_axes_under_their_finding():
    result = compare({"Naive": Plain, "$5 \\frac{ $6": Locked}, Scenario([Burst(100)]))
    assert result.title == "Database queries: 100 (Naive); 1 ($5 \\frac{ $6)"
    assert result["Naive"].db_queries == 100
    assert result.png.startswith(b"\x89PNG")
    left, right = result.figure.axes[:2]
    assert (left.get_ylim(), left.get_xlim()) == (right.get_ylim(), right.get_xlim())
    assert left.get_ylim()[1] > 100


def test_an_empty_run_can_be_drawn():
    assert chart(simulate(Plain, Scenario([Traffic(0, 1)]))).png.startswith(b"\x89PNG")


def test_a_timeline_has_a_lane_for_each_request_with_its_steps_and_the_fault():
    drawn = timeline(simulate(Locked, Scenario([Burst(2)], faults=[Kill(at=QueryStarts(1))])))
    assert len(drawn.lanes) == 2
    words = {text.get_text() for text in drawn.figure.findobj(Text)}
    assert words >= {"read: nothing", "lock taken", "lock busy", "query", "lost"} and "killed" in " ".join(words)
    assert drawn.png.startswith(b"\x89PNG")


def test_a_timeline_of_many_requests_picks_a_few_and_refuses_unknown_ones():
    trace = simulate(Locked, Scenario([Burst(100)]))
    assert trace.queries[0].request in [lane.request.number for lane in timeline(trace).lanes[:12]]
    with pytest.raises(StampedeError, match="Choose at most"):
        timeline(trace, [100])


def test_a_chart_drawn_over_another_has_the_pixels_of_a_new_one():
    killed = simulate(Plain, Scenario([Traffic(900, 0.5, 50)], faults=[Kill(at=QueryStarts())]))
    calm, redrawer = simulate(Plain, Scenario([Traffic(5, 30)])), Redrawer()
    for traces in (killed, calm, killed, {"A": calm, "B": killed}, {"C": calm, "D": calm}):
        over, new = redrawer.png(chart(traces, "Title")), chart(traces, "Title").png
        assert np.array_equal(imread(io.BytesIO(over)), imread(io.BytesIO(new)))


def test_a_band_too_thin_to_see_is_pointed_out_and_many_faults_are_numbered():
    faults = [Flush(at=0.3), Kill(at=0.5, worker=1), Kill(at=0.6, worker=2)]
    trace = simulate(Locked, Scenario([Traffic(2_000, 1)], faults=faults))
    top, _, bottom = chart(trace.between(0.1, 0.45)).figure.axes
    assert [text.get_text() for text in (*top.texts, *bottom.texts)] == ["Redis flushed", "1 answered by a query"]
    *numbers, key = (" ".join(text.get_text().split()) for text in chart(trace).figure.axes[0].texts)
    assert (numbers, key) == (["1", "2", "3"], "1: Redis flushed 2: worker 1 killed 3: worker 2 killed")
