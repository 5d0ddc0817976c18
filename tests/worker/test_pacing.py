"""The state machine that decides when a worker sends which request. Time is a number here, and there is no store."""

import random

import pytest

from towline import Retry
from towline._worker.config import Timings
from towline._worker.pacing import MOST_BYTES, MOST_ROWS, NEVER, Pacing, Throttle

TIMINGS = Timings()
RECOVERY = Retry(max_attempts=None, delay=1, max_delay=8, jitter=0)


def new(concurrency=10, timings=TIMINGS, *, overlaps=True):
    return Pacing(concurrency, timings, RECOVERY, claims=True, admits=False, overlaps=overlaps)


def requests(pacing, now, free=10, completions=0):
    """All that it sends at this moment."""
    sent = []
    while request := pacing.next_request(now, free, completions):
        sent.append(request)
        completions = max(completions - request.rows, 0)
    return sent


def kinds(sent):
    return [request.kind for request in sent]


def find_nothing(pacing, request, now):
    match request.kind:
        case "claim":
            pacing.claimed(request, now, full=False, exhausted=True)
        case "promote":
            pacing.promoted(request, now, next_in=NEVER)
        case "reconcile":
            pacing.reconciled(request, now)
        case "reconnect":
            pacing.reconnected(request, now)
        case _:
            pacing.succeeded(request)


def answer_all(pacing, now):
    """As an empty store would. Returns the kinds that were sent, in order."""
    seen = []
    while sent := requests(pacing, now):
        seen += kinds(sent)
        for request in sent:
            find_nothing(pacing, request, now)
    return seen


def idle(*args, **kwargs):
    pacing = new(*args, **kwargs)
    answer_all(pacing, 1)
    assert pacing.idle
    return pacing


def claim(pacing, now, free=10):
    pacing.may_claim()
    [request] = requests(pacing, now, free)
    assert request.kind == "claim"
    return request


def recover(pacing, now):
    """Answer the reconnection that follows a failure, and all else but the next claim, which is returned."""
    while True:
        sent = requests(pacing, now, 1000)
        for request in sent:
            if request.kind != "claim":
                find_nothing(pacing, request, now)
        for request in sent:
            if request.kind == "claim":
                return request
        now = now if sent else pacing.wake_at(now)
        assert now < NEVER


def test_it_starts_by_finding_what_is_due_and_then_sleeps():
    pacing = new()
    assert answer_all(pacing, 1) == ["choose_index", "promote", "claim"]
    assert pacing.idle and pacing.wake_at(1) == NEVER


def test_a_wake_up_claims_at_once_and_promotes_after():
    pacing = idle()
    pacing.wake("work", 10)
    assert answer_all(pacing, 10) == ["claim", "promote"]


def test_a_wake_up_during_a_claim_outweighs_its_empty_reply():
    pacing = idle()
    first = claim(pacing, 10)
    pacing.may_claim()
    assert requests(pacing, 10) == []
    find_nothing(pacing, first, 10)
    assert answer_all(pacing, 10) == ["claim"]


def test_a_full_worker_claims_nothing_but_still_sends_completions():
    pacing = idle()
    pacing.may_claim()
    assert requests(pacing, 10, free=0) == []
    [request] = requests(pacing, 10, free=0, completions=3)
    assert (request.kind, request.slots) == ("claim", 0)


def test_it_sleeps_until_the_next_job_is_due():
    pacing = idle()
    pacing.wake("due", 10)
    [promote] = requests(pacing, 10)
    pacing.promoted(promote, 10, next_in=600)
    assert (pacing.wake_at(10), requests(pacing, 609)) == (610, [])
    assert kinds(requests(pacing, 610)) == ["promote"]


@pytest.mark.parametrize(
    ("concurrency", "overlaps", "slots"), [(20, True, [10, 10]), (20, False, [20]), (10, True, [10]), (6, True, [6])]
)
def test_behind_a_backlog_two_claims_share_many_slots(concurrency, overlaps, slots):
    pacing = idle(concurrency, overlaps=overlaps)
    pacing.claimed(claim(pacing, 10, concurrency), 10, full=True, exhausted=False)
    assert [request.slots for request in requests(pacing, 10, concurrency)] == slots


def test_at_a_distance_they_share_few_slots_too():
    pacing = idle()
    pacing.claimed(claim(pacing, 10), 10.004, full=True, exhausted=False)
    assert [request.slots for request in requests(pacing, 10.004)] == [5, 5]


@pytest.mark.parametrize(("took", "freed", "slots"), [(0.001, 4, []), (0.001, 5, [5]), (0.004, 1, [1])])
def test_a_second_claim_waits_for_half_the_slots_unless_the_store_is_distant(took, freed, slots):
    pacing = idle()
    pacing.claimed(claim(pacing, 10), 10 + took, full=True, exhausted=False)
    assert [request.slots for request in requests(pacing, 10 + took, free=2)] == [2]
    assert [request.slots for request in requests(pacing, 10 + took, free=2 + freed)] == slots


def test_claims_ahead_need_a_backlog_and_keep_no_slot_from_jobs_that_are_waiting():
    pacing = idle()
    pacing.may_claim()
    first = pacing.next_request(10, 10, 0, room=10)
    assert (first.slots, first.ahead, pacing.slots_promised) == (10, False, 10)
    pacing.claimed(first, 10, full=True, exhausted=False)
    *sent, nothing = (pacing.next_request(10, 10, 0, room=10) for _ in range(3))
    assert ([(each.slots, each.ahead) for each in sent], nothing, pacing.slots_promised) == ([(10, True)] * 2, None, 0)


@pytest.mark.parametrize("kind", ["outcomes", "slow_outcomes", "promote", "choose_index", "reconcile"])
def test_a_request_that_hangs_holds_up_no_other_kind(kind):
    pacing = idle()
    pacing.schedule(kind, 0)
    assert kinds(requests(pacing, 10)) == [kind]
    others = {"outcomes", "slow_outcomes", "promote", "choose_index", "reconcile"} - {kind}
    for each in (kind, *others):
        pacing.schedule(each, 0)
    pacing.may_claim()
    assert sorted(answer_all(pacing, 11)) == sorted([*others, "claim"])


def test_a_promotion_has_a_head_start_on_claims_and_no_more():
    pacing = idle()
    pacing.wake("due", 10)
    pacing.promoted(requests(pacing, 10)[0], 10, next_in=0)
    assert kinds(requests(pacing, 10)) == ["promote"]
    pacing.may_claim()
    assert requests(pacing, 10) == []
    assert pacing.wake_at(10) == 10 + TIMINGS.head_start
    assert kinds(requests(pacing, 10 + TIMINGS.head_start)) == ["claim"]


def test_contention_is_no_outage_and_is_tried_again_in_a_moment():
    pacing = idle()
    pacing.contended(claim(pacing, 10), 10)
    assert pacing.connected and requests(pacing, 10) == []
    assert 10 < (again := pacing.wake_at(10)) <= 10.01
    assert kinds(requests(pacing, again)) == ["claim"]


def test_in_an_outage_it_only_reconnects_with_backoff_and_then_checks_its_claims():
    pacing, now, pauses = idle(), 10, []
    pacing.failed(claim(pacing, now), now)
    for _ in range(5):
        assert requests(pacing, now, completions=1) == []
        pauses.append(pacing.wake_at(now) - now)
        [request] = requests(pacing, now := now + pauses[-1], completions=1)
        assert request.kind == "reconnect" and pacing.unsure_of_claims
        pacing.failed(request, now)
    assert pauses == [1, 2, 4, 8, 8]
    pacing.retry_now()
    assert answer_all(pacing, now) == ["reconnect", "reconcile", "claim", "promote"]
    assert pacing.idle and not pacing.unsure_of_claims and not pacing.failures


def test_one_kind_that_fails_does_not_stop_claims():
    pacing = idle()
    pacing.schedule("slow_outcomes", 0)
    pacing.failed(requests(pacing, 10)[0], 10)
    assert claim(pacing, 10).slots == 10


def test_claims_shrink_when_they_time_out_and_grow_once_full_ones_are_quick():
    pacing = idle(1000, overlaps=False)
    request, sizes = claim(pacing, 10, 1000), []
    for _ in range(6):
        sizes.append((request.slots, request.max_bytes))
        pacing.failed(request, now := request.sent_at + TIMINGS.request_timeout)
        request = recover(pacing, now)
    assert sizes == [(max(MOST_ROWS >> n, 1), MOST_BYTES >> n) for n in range(0, 12, 2)]

    for _ in range(20):  # the jobs of the claim that timed out have not been handed back yet
        find_nothing(pacing, request, now := request.sent_at)
        answer_all(pacing, now)
        request = claim(pacing, now, 1000)
    assert request.slots == 1
    pacing.claimed(request, now := now + TIMINGS.request_timeout / 2, full=True, exhausted=False)
    for halvings in range(10, -1, -1):
        [request] = requests(pacing, now, 1000)
        assert request.max_bytes == MOST_BYTES >> halvings
        pacing.claimed(request, now, full=True, exhausted=False)


def test_a_claim_that_fails_quickly_keeps_its_size():
    pacing = idle()
    pacing.failed(claim(pacing, 10), 10.1)
    assert recover(pacing, 10.1).max_bytes == MOST_BYTES


def test_a_throttle_allows_a_little_at_once_and_then_keeps_to_its_share():
    throttle, now, spent = Throttle(longest=5, share=0.03), 100.0, 0.0
    for _ in range(2):
        throttle.spend(0.01, now)
        assert throttle.ready_at <= now
    while now < 200:
        now = max(now, throttle.ready_at) + 0.01
        throttle.spend(0.01, now)
        spent += 0.01
    assert spent == pytest.approx(3, rel=0.02)


def test_a_throttle_puts_nothing_off_for_longer_than_its_longest():
    throttle = Throttle(longest=5)
    throttle.spend(60, 100)
    assert throttle.ready_at == 105


class World:
    """A store that is only counts, and the part of a worker that keeps a `Pacing` informed.

    A request acts as it is sent and is answered later, so its reply knows nothing of what came between.
    """

    def __init__(self, dice):
        self.dice, self.now = dice, 1.0
        self.concurrency, self.overlaps = dice.choice([1, 3, 8, 50]), dice.random() < 0.7
        self.one_at_a_time = dice.random() < 0.1
        self.pacing = new(self.concurrency, Timings(one_at_a_time=self.one_at_a_time), overlaps=self.overlaps)
        self.made = self.pending = self.stranded = self.running = self.completions = self.outcomes = self.finished = 0
        self.due_times, self.in_flight = [], []

    def enqueue(self):
        count = self.dice.choice([1, 1, 5, 100])
        self.made += count
        if self.dice.random() < 0.7:
            self.pending += count
        else:
            self.due_times += [self.now + self.dice.choice([0, 0.01, 30])] * count
        self.pacing.wake("work", self.now)

    def end_jobs(self, count):
        self.running -= count
        if self.dice.random() < 0.8:
            self.completions += count
        else:
            self.outcomes += count

    def dispatch(self):
        pacing, free = self.pacing, self.concurrency - self.running
        if self.outcomes:
            pacing.schedule("outcomes", 0)
        for request in requests(pacing, self.now, free, self.completions):
            self.in_flight.append((request, *self._act(request)))
        sent = [request for request, *_ in self.in_flight]
        assert sum(request.slots for request in sent) <= free
        for kind in set(kinds(sent)):
            assert kinds(sent).count(kind) <= (2 if kind == "claim" and self.overlaps else 1)
        assert len(sent) <= 1 or not self.one_at_a_time
        assert pacing.wake_at(self.now) > self.now
        assert not (pacing.idle and (self.pending or self.stranded or sent))

    def _act(self, request):
        """How many jobs it took from the store, and how many results it carries there."""
        taken = carried = 0
        match request.kind:
            case "claim":
                taken, carried = min(request.slots, self.pending), min(request.rows, self.completions)
                self.pending -= taken
                self.completions -= carried
            case "outcomes":
                carried, self.outcomes = self.outcomes, 0
            case "promote":
                taken = sum(at <= self.now for at in self.due_times)
                self.due_times = [at for at in self.due_times if at > self.now]
                return taken, min(self.due_times, default=NEVER)
            case "reconcile":
                taken, self.stranded = self.stranded, 0
        return taken, carried

    def answer(self, how):
        request, taken, carried = self.in_flight.pop(self.dice.randrange(len(self.in_flight)))
        pacing, kind = self.pacing, request.kind
        if how != "well":
            if kind == "promote":
                self.due_times += [0] * taken
            elif kind == "reconcile" or how == "failed":  # a failed claim may have been carried out all the same
                self.stranded += taken
            else:
                self.pending += taken
                pacing.may_claim()  # here they were hidden from other claims, which a store would not do
            self.outcomes += 0 if kind == "promote" else carried
            return (pacing.failed if how == "failed" else pacing.contended)(request, self.now)
        if kind == "claim":
            self.running += taken
            full = taken == request.slots
            pacing.claimed(request, self.now, full=full and taken > 0, exhausted=not full)
        elif kind == "promote":
            pacing.promoted(request, self.now, next_in=0 if taken else max(carried - self.now, 0.001))
        else:
            find_nothing(pacing, request, self.now)
        self.finished += 0 if kind == "promote" else carried
        if taken and kind != "claim":
            self.pending += taken
            pacing.wake("work", self.now)


@pytest.mark.parametrize("seed", range(4))
def test_whatever_happens_slots_are_never_overbooked_and_every_job_runs_without_a_poll(seed):
    dice = random.Random(seed)
    for _ in range(50):
        world = World(dice)
        for _ in range(dice.randrange(200)):
            chance = dice.random()
            if chance < 0.1:
                world.enqueue()
            elif chance < 0.15:
                world.pacing.wake(dice.choice(["work", "due", "lost_claim"]), world.now)
            elif chance < 0.35:
                world.end_jobs(dice.randint(0, world.running))
            elif chance < 0.5:
                world.now += dice.choice([0.001, 0.03, 1, 12])
            elif world.in_flight:
                world.answer(dice.choices(["well", "contended", "failed"], [8, 1, 1])[0])
            world.dispatch()

        # From here on all goes well, and nothing wakes it but its own timer.
        for _ in range(200 + 10 * world.made):
            world.dispatch()
            if world.in_flight:
                world.answer("well")
            elif world.running:
                world.end_jobs(world.running)
            elif (wake_at := world.pacing.wake_at(world.now)) < NEVER:
                world.now = wake_at
            else:
                break
        assert world.finished == world.made
        assert world.pacing.idle and not world.pacing.unsure_of_claims and world.pacing.wake_at(world.now) == NEVER


def test_behind_a_backlog_one_claim_still_carries_all_the_completions_of_a_batch():
    pacing = idle(20)
    pacing.may_claim()
    [first] = requests(pacing, 2, 20)
    pacing.claimed(first, 2, full=True, exhausted=False)
    carrier, other = requests(pacing, 2, 20, completions=100)
    assert (carrier.slots, carrier.rows, other.slots, other.rows) == (10, MOST_ROWS, 10, 10)
