"""Times the headline programs beside each installed peer, after checking our outputs.

python benchmarks/run.py [--device cpu|cuda] [--no-peers] [--jobs N] [--json FILE] [CASE ...]
"""

import argparse
import statistics
import sys

import harness
from harness import OURS, Trial, copy_rate, seconds_a_call
from inputs import Input
from programs import CASES, CPU_HEADLINE, CPU_SPEEDUP, CUTS, EXTRAS, SLACK, programs

__all__ = ["copy_rate", "seconds_a_call"]  # the other scripts time with these

MEAN_TARGET = 2
LEAST_GPU_RATIO = 0.95
CALL_SECONDS = {"cuda": 11e-6, "cpu": 3e-6}


def trial_of(case, gpu):
    return Trial(
        case.name,
        programs,
        case.program,
        case.dtype if gpu else "float32",
        tuple(map(Input, case.gpu_shapes if gpu else case.cpu_shapes)),
        CUTS.get(case.program),
        SLACK.get(case.program, 1),
        case.reads,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE")
    parser.add_argument("--extras", action="store_true", help="add the cases at odd sizes")
    harness.add_options(parser)
    options = parser.parse_args()
    gpu = options.device == "cuda"
    cases = {case.name: case for case in CASES if gpu or case.cpu_shapes}
    if unknown := set(options.cases) - set(cases):
        parser.error(f"unknown case {min(unknown)}; choose from {', '.join(cases)}")
    headline = [name for name in cases if name not in EXTRAS]
    extras = [name for name in cases if name in EXTRAS and options.extras]
    chosen = dict.fromkeys([*(options.cases or headline), *extras])

    def misses(trial, row):
        floor, most = cases[trial.name].floor or 0, CALL_SECONDS[options.device]
        least = LEAST_GPU_RATIO if gpu else 1 if trial.name in CPU_HEADLINE else 0
        is_call = trial.name == "call_overhead"
        targets = {
            f"under {least}x": row["ratio"] and row["ratio"] < least,
            f"under {floor:.0%}": gpu and row["share"] < floor,
            f"over {most * 1e6:.0f} us": is_call and row["seconds"][OURS] > most,
        }
        return [target for target, missed in targets.items() if missed]

    trials = [trial_of(cases[name], gpu) for name in chosen]
    rows = harness.run_all(trials, options, "none" if options.no_peers else "all", misses)
    counted = [name for name in headline if gpu or name != "call_overhead"]
    in_mean = [row for row in rows if row["name"] in counted]
    harness.print_mean(in_mean, len(counted), "headline rows", MEAN_TARGET)
    times = [row["seconds"] for row in rows if row["name"] in CPU_HEADLINE and row["ratio"]]
    over_numpy = [seconds["NumPy"] / seconds[OURS] for seconds in times if "NumPy" in seconds]
    if len(over_numpy) == len(CPU_HEADLINE):
        mean = statistics.geometric_mean(over_numpy)
        print(f"{', '.join(CPU_HEADLINE)}: {mean:.1f} times NumPy (target {CPU_SPEEDUP})")
    return harness.exit_status(rows)


if __name__ == "__main__":
    sys.exit(main())
