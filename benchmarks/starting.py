"""`detector --help` against the lightest command, `explain` on one line."""

import statistics

from benchmarks.measure import detector, ratio, run

ROUNDS = 9
ERROR = (
    "An error occurred (MalformedPolicyDocument) when calling the PutRolePolicy operation: "
    "Syntax errors in policy."
)


def benchmark(options, folder):
    (folder / "error.txt").write_text(ERROR)
    explaining, helping = [], []
    for _ in range(options.rounds or ROUNDS):
        explaining.append(_cpu_seconds("policy-syntax", "explain", folder / "error.txt"))
        helping.append(_cpu_seconds("Usage: detector", "--help"))
    print("\nstart-up, in CPU time; --help must be at least as fast as explain on one line")
    print(f"  explain {statistics.median(explaining):.2f} s")
    print(f"  --help  {statistics.median(helping):.2f} s  {ratio(explaining, helping)}", flush=True)


def _cpu_seconds(expected, *args):
    cost, output = run(detector(*args))
    assert expected in output
    return cost.cpu_seconds
