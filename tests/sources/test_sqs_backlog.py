"""The cases that no emulator gives at will: counts that trail, and races with a poll."""

from detector.sources.base import Message
from detector.sources.sqs.backlog import Backlog
from detector.sources.sqs.queue import Counts, Receipt

UNSURE = (None, True)


def counts(waiting=0, hidden=0):
    return Counts(waiting, hidden, visibility=30)


def receipt(sent_at):
    return Receipt(f"id-{sent_at}", f"handle-{sent_at}", sent_at, Message(b"", ""))


def idle(strays_until=0):
    backlog = Backlog(strays_until)
    backlog.received([])
    assert backlog.judge(counts(), 100) == (100, False)
    return backlog


def read(backlog, sent_at, at):
    backlog.received([receipt(sent_at)])
    backlog.settled([receipt(sent_at)], at)


def test_counts_alone_prove_nothing():
    assert Backlog(0).judge(counts(), 100) == UNSURE


def test_a_waiting_message_outweighs_an_earlier_empty_poll_but_not_for_ever():
    backlog = idle()
    assert backlog.judge(counts(waiting=1), 102) == UNSURE
    assert backlog.judge(counts(waiting=1), 105) == (105, False)


def test_old_messages_outweigh_a_count_of_nought():
    backlog = idle()
    read(backlog, sent_at=40, at=100.5)
    assert backlog.judge(counts(), 101) == (40, True)
    assert backlog.judge(counts(), 102) == (102, False)


def test_a_fresh_message_proves_little_in_a_deep_queue():
    backlog = idle()
    read(backlog, sent_at=40, at=100.5)
    backlog.judge(counts(waiting=5000), 101)
    read(backlog, sent_at=101.2, at=101.5)
    assert backlog.judge(counts(waiting=5000), 102) == (40, True)


def test_hidden_messages_count_only_until_an_earlier_process_would_have_lost_them():
    backlog = idle(strays_until=130)
    read(backlog, sent_at=100.2, at=100.5)
    assert backlog.judge(counts(hidden=1), 101) == UNSURE
    assert backlog.judge(counts(hidden=1), 131) == (131, False)


def test_a_file_that_is_forbidden_stops_no_clock_and_one_that_is_unavailable_does():
    backlog = idle()
    backlog.put_back(receipt(50), 100, forget_at=200, worth_waiting_for=False)
    assert backlog.judge(counts(hidden=1), 101) == (101, False)
    backlog.put_back(receipt(60), 101, forget_at=200, worth_waiting_for=True)
    assert backlog.judge(counts(hidden=2), 102) == (60, False)


def fail(backlog, sent_at, at):
    backlog.received([receipt(sent_at)])
    backlog.put_back(receipt(sent_at), at, forget_at=at + 250, worth_waiting_for=True)


def test_files_that_keep_failing_are_waited_for_once_until_another_is_read():
    backlog = idle()
    fail(backlog, sent_at=60, at=100)
    fail(backlog, sent_at=60, at=300)
    fail(backlog, sent_at=290, at=300)
    assert backlog.judge(counts(hidden=2), 399) == (60, False)
    assert backlog.judge(counts(hidden=2), 400) == (400, False)

    backlog.received([receipt(60)])  # A retry that hangs.
    assert backlog.judge(counts(hidden=1), 600) == (600, False)
    backlog.file_was_read()
    fail(backlog, sent_at=60, at=601)
    fail(backlog, sent_at=600.5, at=601)
    assert backlog.judge(counts(hidden=2), 602) == (600.5, False)
