"""Shortens a program for as long as it goes wrong in the same way."""

import time
from dataclasses import replace

from tests.fuzz.compare import verdict_of


def _depth(line):
    return len(line) - len(line.lstrip())


def _without(items, start, stop):
    return items[:start] + items[stop:]


def _smaller(case):
    lines = case.lines
    for at in reversed(range(len(case.calls))):
        yield replace(case, calls=_without(case.calls, at, at + 1))
    for at in reversed(range(len(lines))):
        if lines[at].lstrip().startswith("assert ") or lines[at].endswith("+= False"):
            continue
        start = at - (at > 0 and lines[at - 1].lstrip().startswith("assert "))
        later = range(at + 1, len(lines))
        stop = next((i for i in later if _depth(lines[i]) <= _depth(lines[at])), len(lines))
        name, rest = lines[at].split()[0], _without(lines, start, stop)
        if name.startswith("n") and "+=" in lines[at]:  # which may be what ends a loop
            continue
        yield replace(case, lines=rest, results=tuple(x for x in case.results if x != name))
    for at in range(len(case.results)):
        yield replace(case, results=_without(case.results, at, at + 1))


def minimised(case, options, error, seconds):
    deadline = time.monotonic() + seconds
    while True:
        for smaller in _smaller(case):
            if time.monotonic() > deadline:
                return case, error
            try:
                smaller = smaller.with_fixed_answers()
            except SyntaxError:
                continue
            if type(found := verdict_of(smaller, options)[1]) is type(error):
                case, error = smaller, found
                break
        else:
            return case, error
