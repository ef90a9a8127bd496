"""`cljax bench`: how fast this machine trains and scores."""

import json
import sys
from dataclasses import dataclass

from cljax.presets.options import MachineOptions


@dataclass(frozen=True, kw_only=True)
class Options(MachineOptions):
    """Times M-ALRAD on noise, and projects the time of the full ReMASC study on this machine."""

    json: bool = False
    """Print the figures as JSON."""
    quick: bool = False
    """Only check that it runs, with the small model. No study time is projected."""


def run(options: Options) -> None:
    from cljax.diagnostics import throughput
    from cljax.presets.common import compute_of, hardware_of
    from cljax.presets.remasc import PAPER, SMALL
    from cljax.sweeps.process import set_up_process

    set_up_process(options.cpu_devices)
    system = SMALL if options.quick else PAPER
    workload = throughput.Workload(system, compute_of(options, system), hardware_of(options))
    print("Compiling and timing; about a minute.", file=sys.stderr)
    rates, study = throughput.measure_throughput(workload), throughput.table_work()
    trained = {name: rate * workload.batch_size for name, rate in rates.steps_per_second.items()}
    if options.json:
        figures = rates._asdict() | {
            "devices": throughput.describe_devices(),
            "precision": workload.compute.precision,
            "trained_per_second": trained,
            "study_hours": None if options.quick else rates.study_hours,
        }
        return print(json.dumps(figures, indent=1))

    model = "the small model" if options.quick else "M-ALRAD"
    print(f"{model}, {workload.compute.precision}, on {throughput.describe_devices()}")
    for method, lanes in reversed(rates.lanes.items()):
        print(
            f"  {method:<8}{rates.steps_per_second[method]:,.1f} steps/s, "
            f"{trained[method]:,.0f} utterances/s, over {lanes} lane{'s' * (lanes > 1)}"
        )
    print(f"  scoring {rates.scored_per_second:,.0f} utterances/s")
    print(f"  warm-up {rates.warm_up_seconds:.0f} s, mostly compiling")
    if not options.quick:
        print(
            f"The full study would take about {rates.study_hours:,.1f} hours: "
            f"{study.trainings:,} trainings, {sum(study.steps.values()) / 1e6:.1f} million steps\n"
            "(device 2, four methods, 24 orderings, five seeds and the references)."
        )
    return None
