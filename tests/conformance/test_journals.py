"""What a store keeps with each job."""

import pytest

from tests.support.bare_store import Bench, new
from towline._ops import retention
from towline._store.values import JournalEntry, JournalSpan

ODD = "'\"\\%s ? :now {jobs} é😀 "


@pytest.fixture
def bench(url):
    with Bench(url) as bench:
        yield bench


def entry(job, seq=0, name="", kind="log", value='"é😀\\u0001"'):
    return JournalEntry(job, kind, name, seq, 2**40, value)


def test_entries_are_found_by_job_and_kind_in_order(bench):
    job, other = bench.insert([new(), new()])
    series = [entry(job, seq) for seq in (0, 9, 10, 2**62)]
    named = [entry(job, 0, name) for name in (ODD, "A", "a", "a ", "ab")]
    bench.put_journal([*reversed(series + named), entry(other), entry(job, kind="logs"), entry(job, kind="lo")])
    assert bench.journal(job, "log") == series + named
    assert bench.journal(other, "logs") == []


def test_an_entry_replaces_the_one_with_its_identity(bench):
    [job] = bench.insert([new()])
    bench.put_journal([entry(job, 1, "a"), entry(job, 10, "a")])
    bench.put_journal([newer := entry(job, 1, "a", value="2")._replace(step=0)])
    assert bench.journal(job, "log") == [newer, entry(job, 10, "a")]


def test_a_trim_takes_only_the_start_of_one_series(bench):
    job, other = bench.insert([new(), new()])
    kept = [entry(job, 10), entry(job, 100), entry(job, 1, "a")]
    bench.put_journal([entry(job, 0), entry(job, 9), *kept, entry(job, kind="more"), entry(other)])
    bench.trim_journal(job, "log", "", 10)
    assert (bench.journal(job, "log"), len(bench.journal(job, "more"))) == (kept, 1)
    assert bench.with_journals(0, 9) == [job, other]
    bench.trim_journal(other, "log", "", 1)
    assert bench.with_journals(0, 9) == [job]


def test_a_trim_can_spare_the_start(bench):
    [job] = bench.insert([new()])
    bench.put_journal([entry(job, seq) for seq in (0, 8, 9, 10, 100)])
    bench.trim_journal(job, "log", "", 100, 9)
    assert [each.seq for each in bench.journal(job, "log")] == [0, 8, 100]


def test_several_series_are_read_at_once_from_any_point(bench):
    job, other = bench.insert([new(), new()])
    series = [entry(job, seq, ODD) for seq in (0, 9, 10, 100, 2**62)]
    bench.put_journal([*series, entry(job, 5, ODD + "x"), entry(job, 5, ODD, "logs"), entry(other, 3)])
    spans = [(job, ODD, 9, 2), (other, "", 4, 9), (job, ODD, 11, 9), (other, "", 0, 9)]
    pages = bench.journal_pages([JournalSpan(number, "log", *rest) for number, *rest in spans])
    assert pages == [series[1:3], [], series[3:], [entry(other, 3)]]
    assert bench.journal_pages([]) == []


def test_a_journal_goes_with_its_job(bench):
    job, other = bench.insert([new(), new()])
    bench.put_journal([entry(job), entry(job, kind="more"), entry(other)])
    bench.remove(job)
    assert (bench.journal(job, "log"), bench.journal(job, "more"), bench.with_journals(0, 9)) == ([], [], [other])


def test_a_sweep_drops_the_journals_of_jobs_that_are_gone(bench, monkeypatch):
    monkeypatch.setattr(retention, "BATCH", 2)
    first, gone, last = bench.insert([new()] * 3)
    bench.remove(gone)
    bench.put_journal([entry(job, seq) for job in (first, gone, last) for seq in range(3)])
    assert bench.run(lambda db: retention.sweep_journals(db, 0)) == (1, gone)
    assert bench.run(lambda db: retention.sweep_journals(db, gone)) == (0, 0)
    assert (bench.journal(gone, "log"), bench.with_journals(0, 9)) == ([], [first, last])


def test_entries_of_one_kind_are_counted_and_dropped(bench):
    job, other = bench.insert([new(), new()])
    bench.put_journal([entry(job), entry(job, 3, ODD), entry(job, kind="logs"), entry(other)])
    assert [bench.count_journal(job, kind) for kind in ("log", "logs", "lo")] == [2, 1, 0]
    bench.drop_journals([job, other], "log")
    assert (bench.journal(job, "log"), bench.journal(job, "logs")) == ([], [entry(job, kind="logs")])
    assert bench.with_journals(0, 10) == [job]


def test_adding_keeps_the_entry_that_was_there_first(bench):
    [job] = bench.insert([new()])
    assert bench.add_to_journal(entry(job, 2, ODD, value="1"))
    assert not bench.add_to_journal(entry(job, 2, ODD, value="2"))
    assert bench.add_to_journal(entry(job, 1, ODD, value="3"))
    assert [each.value for each in bench.journal(job, "log")] == ["3", "1"]
