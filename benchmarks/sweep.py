"""Checks and times the further programs over sizes, dtypes and layouts.

python benchmarks/sweep.py [PROGRAM ...] [--bytes 1K,4M,4G] [--dtype all] [--odd] [--strided]
"""

import argparse
import itertools
import re
import sys

import contenders
import harness
import inputs
from further import FURTHER, programs
from harness import OURS, Trial

import tilefoundry as tf

MEAN_TARGET = 1.5
LEAST_RATIO = 0.8
UNITS = {"": 1, "K": 1 << 10, "M": 1 << 20, "G": 1 << 30}
# A cliff is this share of the floor or less, once a call is long enough to hide its overhead,
CLIFF_SHARE = {"cuda": 0.5, "cpu": 0.25}
CLIFF_TRAFFIC = {"cuda": 64 << 20, "cpu": 4 << 20}
# or this many times slower than a neighbour.
CLIFF_FACTOR = 2.5


def sizes(text):
    """From "1K,4M" to the bytes of each, by name."""
    found = {}
    for size in text.upper().split(","):
        if not (match := re.fullmatch(r"([1-9]\d*)([KMG]?)B?", size)):
            raise argparse.ArgumentTypeError(f"{size!r} is not a size such as 64K, 16M or 4G")
        found[match[1] + match[2]] = int(match[1]) * UNITS[match[2]]
    return dict(sorted(found.items(), key=lambda item: item[1]))


def some_of(choices):
    def parse(text):
        chosen = list(choices) if text == "all" else text.split(",")
        if unknown := set(chosen) - set(choices):
            raise argparse.ArgumentTypeError(f"{min(unknown)!r} is not in {', '.join(choices)}")
        return chosen

    return parse


def trials_of(options):
    """By program, size, dtype and layout."""
    layouts = ["dense"] * (not options.no_dense) + ["odd"] * options.odd + options.strided
    found = {}
    for key in itertools.product(
        options.programs or FURTHER, options.bytes, options.dtype, layouts
    ):
        name, size, dtype, layout = key
        case = FURTHER[name]
        specs = case.inputs(options.bytes[size], dtype, layout == "odd")
        title = " ".join(key).removesuffix(" dense")
        found[key] = Trial(
            title, programs, name, dtype, specs, case.cut, case.slack, case.reads, layout
        )
    return found


def cliffs(rows, options):
    """Gives how many times too slow a case is, and a line about it. `rows` is keyed as trials."""
    rows = {key: row for key, row in rows.items() if row["share"]}
    order = list(options.bytes)
    for key, row in rows.items():
        found, name, size = [], key[0], key[1]
        is_large = row["traffic"] >= CLIFF_TRAFFIC[options.device]
        if (
            FURTHER[name].bound_by_memory
            and is_large
            and row["share"] < CLIFF_SHARE[options.device]
        ):
            found.append((1 / row["share"], f"{row['share']:.0%} of the floor"))
        if row["ratio"] and row["ratio"] < LEAST_RATIO and is_large:
            found.append((1 / row["ratio"], f"{row['ratio']:.2f}x NumPy"))
        slower = []
        for other, theirs in rows.items():
            is_neighbour = other[0] == name and sum(map(str.__ne__, key, other)) == 1
            if is_neighbour and abs(order.index(size) - order.index(other[1])) <= 1:
                # More bytes may take longer in proportion. Fewer need not be any quicker.
                growth = max(1, options.bytes[size] / options.bytes[other[1]])
                factor = row["seconds"][OURS] / theirs["seconds"][OURS] / growth
                slower.append((factor, f"{factor:.1f}x slower than {' '.join(other[1:])}"))
        if slower and max(slower)[0] > CLIFF_FACTOR:
            found.append(max(slower))
        if found:
            yield max(found)[0], f"{row['name']}: {'; '.join(why for _, why in found)}"


def print_plan(trial, target):
    arrays = inputs.make(trial.inputs, trial.dtype, trial.layout, inputs.unfilled)
    plan = tf.jit(trial.written_in(contenders.NUMPY)).lower(*arrays, target=target)
    print(f"{trial.name} {trial.inputs[0].shape}: {plan.scratch_bytes / 2**20:.1f} MB of scratch")
    launches = (
        f"{k.placed.schedule}, {k.kernel.mesh.ctas} x {k.kernel.threads}, {k.shared_bytes} B shared"
        for k in plan.kernels
    )
    for launch, same in itertools.groupby(launches):
        print(f"  {len(list(same))} x {launch}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("programs", nargs="*", metavar="PROGRAM")
    add("--bytes", type=sizes, default="16M", help="sizes of the inputs, such as 1K,4M,4G")
    add("--dtype", type=some_of(inputs.ITEMSIZES), default="float32", help="a list, or all")
    add("--odd", action="store_true", help="add odd extents")
    views = f"add views: a list from {', '.join(inputs.VIEWS)}, or by default all"
    add("--strided", type=some_of(inputs.VIEWS), nargs="?", const="all", default=[], help=views)
    add("--no-dense", action="store_true", help="run only what --odd and --strided add")
    add("--plans", metavar="TARGET", help="print the kernels for a target such as sm_90a")
    harness.add_options(parser)
    options = parser.parse_args()
    if unknown := set(options.programs) - set(FURTHER):
        parser.error(f"unknown program {min(unknown)}; choose from {', '.join(FURTHER)}")
    if not (trials := trials_of(options)):
        parser.error("--no-dense needs --odd or --strided")
    if options.plans:
        failed = False
        for trial in trials.values():
            try:
                print_plan(trial, options.plans)
            except Exception as error:
                print(f"{trial.name} FAILED: {error!r}")
                failed = True
        return int(failed)

    def misses(trial, row):
        is_under = not options.no_peers and row["ratio"] and row["ratio"] < LEAST_RATIO
        return [f"under {LEAST_RATIO}x"] if is_under else []

    peers = "numpy" if options.no_peers else "all"
    rows = harness.run_all(list(trials.values()), options, peers, misses)
    if options.no_peers:
        found = sorted(cliffs(dict(zip(trials, rows, strict=True)), options), reverse=True)
        print(f"{len(found)} cliffs, the worst first:", *(line for _, line in found), sep="\n  ")
    else:
        for size in options.bytes if len(options.bytes) > 1 else ():
            some = [row for key, row in zip(trials, rows, strict=True) if key[1] == size]
            harness.print_mean(some, len(some), f"cases of {size}", MEAN_TARGET)
        harness.print_mean(rows, len(rows), "cases", MEAN_TARGET)
    return harness.exit_status(rows)


if __name__ == "__main__":
    sys.exit(main())
