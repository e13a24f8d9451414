"""Checks and times ordinary NumPy programs under a bare `tf.jit`, beside NumPy or CuPy.

python benchmarks/drop_in.py [--device cpu|cuda] [FIELD | FIELD.PROGRAM ...]
"""

import argparse
import builtins
import copy
import functools
import inspect
import statistics
import sys
import time

import numpy as np
from fields import PROGRAMS, assert_close

import tilefoundry as tf

ROUNDS = 11
MEAN = {"cpu": 4, "cuda": 5}
LEAST_ON_CPU = 0.9
FIRST_CALL_SECONDS = 10
# CuPy would start a kernel for each element, which says nothing.
ONLY_ON_CPU = ("sequences",)


def converted(value, convert, classes=None):
    """A deep copy with each array converted, whose objects are of the namesakes in `classes`."""
    again = functools.partial(converted, convert=convert, classes=classes)
    if isinstance(value, dict):
        return {key: again(item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return getattr(value, "_make", type(value))(map(again, value))
    if hasattr(value, "dtype"):
        return convert(value)
    if hasattr(value, "__dict__"):
        twin = object.__new__((classes or {}).get(type(value).__name__, type(value)))
        vars(twin).update(again(vars(value)))
        return twin
    return copy.deepcopy(value)


@functools.cache
def in_cupy(module):
    """The module's names, had it imported CuPy in place of NumPy."""

    def importing(name, *rest):
        return builtins.__import__(name.replace("numpy", "cupy"), *rest)

    names = {"__name__": module.__name__, "__package__": module.__package__}
    names["__builtins__"] = vars(builtins) | {"__import__": importing}
    known = dict(PROGRAMS)
    exec(inspect.getsource(module), names)
    names["__builtins__"]["__import__"] = builtins.__import__
    PROGRAMS.update(known)
    return names


def timed(function, arguments, wait):
    """The seconds taken, then the result and the arguments as the call left them."""
    wait()
    start = time.perf_counter()
    result = function(*arguments)
    wait()
    return time.perf_counter() - start, (result, arguments)


def measure(program, gpu):
    """The first call, the peer's best time or None if it cannot run the program, and ours."""
    inputs, jitted, peer, classes = (
        program.inputs("large"),
        tf.jit(program.function),
        program.function,
        None,
    )
    load, unload, wait = np.copy, np.asarray, lambda: None
    if gpu:
        import cupy

        classes = in_cupy(sys.modules[program.function.__module__])
        load, unload, wait = cupy.array, cupy.asnumpy, cupy.cuda.Device().synchronize
        peer = classes[peer.__name__]

    def outcome(found):
        return converted(found, lambda x: unload(x)[()])

    expected = outcome(timed(program.function, copy.deepcopy(inputs), wait)[1])
    first, found = timed(jitted, converted(inputs, load), wait)
    assert_close(outcome(found), expected)
    try:
        peer(*converted(inputs, load, classes))
    except (AttributeError, TypeError, ValueError, IndexError, NotImplementedError):
        peer = None
    theirs, ours = [], []
    for _ in range(ROUNDS):  # the two take turns, to share any noise
        if peer:
            theirs.append(timed(peer, converted(inputs, load, classes), wait)[0])
        seconds, found = timed(jitted, converted(inputs, load), wait)
        ours.append(seconds)
    assert_close(outcome(found), expected)
    return first, min(theirs, default=None), min(ours)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME")
    parser.add_argument("--device", choices=MEAN, default="cpu")
    options = parser.parse_args()
    wanted, gpu = set(options.names), options.device == "cuda"
    spellings = {name: {name, name.partition(".")[0]} for name in PROGRAMS}
    if unknown := wanted.difference(*spellings.values()):
        parser.error(f"unknown name {min(unknown)}; choose from {list(PROGRAMS)}")
    peer = "CuPy" if gpu else "NumPy"
    print(f"{'':36}{'first call, s':>14}{peer + ', ms':>12}{'tf.jit, ms':>12}{'speed-up':>10}")
    ratios = []
    for name, program in list(PROGRAMS.items()):
        if (wanted and not wanted & spellings[name]) or (gpu and name.startswith(ONLY_ON_CPU)):
            continue
        first, theirs, ours = measure(program, gpu)
        if theirs is None:
            print(f"{name:36}{first:14.2f}{'cannot run':>12}{ours * 1e3:12.2f}", flush=True)
            continue
        ratios.append(theirs / ours)
        missed = first > FIRST_CALL_SECONDS or (not gpu and ratios[-1] < LEAST_ON_CPU)
        row = f"{name:36}{first:14.2f}{theirs * 1e3:12.2f}{ours * 1e3:12.2f}{ratios[-1]:10.2f}"
        print(row + "  under target" * missed, flush=True)
    mean = statistics.geometric_mean(ratios or [1])
    print(f"Geometric mean of {len(ratios)} speed-ups: {mean:.2f} (target {MEAN[options.device]})")


if __name__ == "__main__":
    main()
