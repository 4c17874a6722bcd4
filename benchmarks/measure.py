"""What a whole process costs, start-up included."""

import operator
import os
import statistics
import subprocess
import sys
import threading
import time
from pathlib import Path
from typing import NamedTuple

from tests.support.command import DETECTOR
from tests.support.servers import eventually

MISSED = []
"""The limits that a figure has passed. They fail the run at its end."""


class Cost(NamedTuple):
    cpu_seconds: float
    peak_megabytes: float


def contender(name):
    return [sys.executable, Path(__file__).with_name("contenders") / f"{name}.py"]


def detector(*args):
    return [DETECTOR, *args]


def peak_megabytes(pid):
    """From /proc: `ru_maxrss` starts at the size of the parent."""
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next((int(line.split()[1]) / 1024 for line in lines if line.startswith("VmHWM")), 0)


def cpu_so_far(pid):
    """The CPU seconds that a running process has used."""
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def finish(process):
    """Waits for the process to exit with success."""
    peak = 0
    while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
        peak = max(peak, peak_megabytes(process.pid))
        time.sleep(0.02)
    _, status, usage = ended
    process.returncode = os.waitstatus_to_exitcode(status)
    assert process.returncode == 0, f"{process.args} exited with {process.returncode}"
    return Cost(usage.ru_utime + usage.ru_stime, peak)


def run(command):
    """Its cost and its output."""
    process = subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, text=True)
    output = []
    reading = threading.Thread(target=lambda: output.append(process.stdout.read()))
    reading.start()
    cost = finish(process)
    reading.join()
    return cost, output[0]


def paged_at(endpoint, name, timeout=60):
    """Waits for the first request that has the name, and returns when it came."""

    def pages():
        return [request for request in endpoint.requests if name.encode() in request.body]

    return eventually(pages, timeout)[0].at


def held_to(limit, figure, what):
    """The words to print after a figure that must not pass the limit."""
    if figure <= limit:
        return f"within {limit}"
    MISSED.append(f"  {what}: {figure:,.2f}, and the limit is {limit}")
    return f"MISSED: over {limit}"


def compare(title, events, contenders, rounds, usage_limit=None):
    """Runs each in turn, `rounds` times over, and prints medians against the first.

    `usage_limit` is how many times the CPU of "no usage" the contender "detector" may take.
    """
    costs = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, measured in contenders.items():
            costs[name].append(measured())
    baseline = next(iter(costs.values()))
    print(f"\n{title}, {events:,} events")
    for name, own in costs.items():
        rate = events / statistics.median(cost.cpu_seconds for cost in own)
        times = ratio(*([cost.cpu_seconds for cost in each] for each in (baseline, own)))
        peak = max(cost.peak_megabytes for cost in own)
        print(f"  {name:10} {rate:9,.0f} events/CPU-s  {times}  {peak:4.0f} MB", flush=True)
    if "no usage" in costs:
        on, off = ([cost.cpu_seconds for cost in costs[name]] for name in ("detector", "no usage"))
        median = statistics.median(map(operator.truediv, on, off))
        verdict = held_to(usage_limit, median, f"CPU of usage in {title}") if usage_limit else ""
        print(f"  CPU with usage, against without {ratio(on, off)}  {verdict}", flush=True)


def ratio(baseline, own):
    """How many times as fast as the baseline, round by round: the median and the range."""
    ratios = sorted(base / each for base, each in zip(baseline, own, strict=True))
    return f"{statistics.median(ratios):5.2f} times ({ratios[0]:.2f} to {ratios[-1]:.2f})"
