"""Checks and times ordinary NumPy programs under a bare `tf.jit`, beside NumPy.

python benchmarks/drop_in.py [FIELD | FIELD.PROGRAM ...]
"""

import argparse
import copy
import statistics
import time

from fields import PROGRAMS, assert_close

import tilefoundry as tf

ROUNDS = 3


def timed(function, inputs):
    """The seconds taken, then the result and the arguments as the call left them."""
    arguments = copy.deepcopy(inputs)
    start = time.perf_counter()
    result = function(*arguments)
    return time.perf_counter() - start, (result, arguments)


def measure(program):
    inputs, jitted = program.inputs("large"), tf.jit(program.function)
    _, expected = timed(program.function, inputs)
    first, outcome = timed(jitted, inputs)
    assert_close(outcome, expected)
    theirs, ours = [], []
    for _ in range(ROUNDS):  # the two take turns, to share any noise
        theirs.append(timed(program.function, inputs)[0])
        seconds, outcome = timed(jitted, inputs)
        ours.append(seconds)
    assert_close(outcome, expected)
    return first, min(theirs), min(ours)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME")
    wanted = set(parser.parse_args().names)
    spellings = {name: {name, name.partition(".")[0]} for name in PROGRAMS}
    if unknown := wanted.difference(*spellings.values()):
        parser.error(f"unknown name {min(unknown)}; choose from {list(PROGRAMS)}")
    print(f"{'':36}{'first call, s':>14}{'NumPy, ms':>12}{'tf.jit, ms':>12}{'speed-up':>10}")
    ratios = []
    for name, program in PROGRAMS.items():
        if wanted and not wanted & spellings[name]:
            continue
        first, theirs, ours = measure(program)
        ratios.append(theirs / ours)
        row = f"{name:36}{first:14.2f}{theirs * 1e3:12.1f}{ours * 1e3:12.1f}{ratios[-1]:10.2f}"
        print(row, flush=True)
    print(f"Geometric mean of {len(ratios)} speed-ups: {statistics.geometric_mean(ratios):.2f}")


if __name__ == "__main__":
    main()
