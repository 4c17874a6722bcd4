"""Usage as a plain set of facts, and what the limits make of them, to compare the code with."""

from collections import defaultdict
from itertools import pairwise
from typing import NamedTuple

from detector.cloudtrail.subjects import SubjectKey
from detector.usage.calls import ANY, Usage, Use
from detector.util.durations import DAY, MINUTE
from tests.support.records import ACCOUNT, START

API, WORKER = SubjectKey(ACCOUNT, "role/api"), SubjectKey(ACCOUNT, "role/worker")


class Fact(NamedTuple):
    key: SubjectKey
    use: Use
    minute: int
    outcome: str = "succeeded"


def usage_of(facts):
    usage = Usage()
    for key, use, minute, outcome in facts:
        getattr(usage[key].outcomes(use), outcome).add(minute)
    return usage


def facts_of(calls_by_holder):
    """Of a `Usage`, or of anything else that gives each holder's calls with their outcomes."""
    return {
        Fact(key, use, minute, outcome)
        for key, calls in calls_by_holder.items()
        for use, outcomes in dict(calls).items()
        for outcome in ("succeeded", "denied")
        for minute in getattr(outcomes, outcome).between(0, 2**40)
    }


def within_limits(facts):
    """The facts as usage should keep them, worked out from all of them at once."""
    uses = defaultdict(lambda: defaultdict(set))
    for fact in facts:
        uses[fact.key][fact.use.action].add(fact.use)
    on_any = set()
    for key, own in uses.items():
        is_full = sum(min(len(calls), 101) for calls in own.values()) > 5000
        on_any |= {(key, action) for action, calls in own.items() if is_full or len(calls) > 100}
    return {
        fact._replace(use=fact.use._replace(resource=ANY, sub=None))
        if (fact.key, fact.use.action) in on_any
        else fact
        for fact in facts
    }


def drawn(chance, sizes, key=API):
    """Facts about one action for each of the sizes, with exactly that many calls."""
    facts = []
    for action, size in enumerate(sizes):
        for number in range(size):
            region, sub = chance.choice(["us-east-1", None]), chance.choice([None, "repo:a"])
            use = Use(f"sqs:Do{action}", region, f"arn:aws:sqs:::q{number}", None, sub)
            for _ in range(chance.choice([1, 1, 2])):
                minute = START + chance.randrange(0, 3 * DAY, MINUTE)
                facts.append(Fact(key, use, minute, chance.choice(["succeeded", "denied"])))
    return facts


def in_batches(chance, facts, count):
    """Shuffled, with a tenth of them twice, and cut at random."""
    facts = facts + chance.sample(facts, len(facts) // 10)
    chance.shuffle(facts)
    cuts = [0, *sorted(chance.choices(range(len(facts)), k=count - 1)), len(facts)]
    return [facts[start:end] for start, end in pairwise(cuts)]


SIZES = {
    "few": [1, 2, 7],
    "around 100 resources": [99, 100, 101, 102, 250],
    "5,000 calls": [100] * 50,
    "5,001 calls": [100] * 50 + [1],
    "full with actions that overflowed": [101] * 49 + [50, 2],
    "all but full with actions that overflowed": [110] * 49 + [50, 1],
}
