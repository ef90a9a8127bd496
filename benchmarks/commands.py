"""Times what a user waits for, at a usual size and at ten times it. Needs Linux.

The recordings are simulated and the backbone is tiny, so the figures are those of everything
around the model. `rami.py` times a real backbone, and `scoring.py` M-ALRAD.

python benchmarks/commands.py
python benchmarks/commands.py --only stages,run --json
"""

import dataclasses
import functools
import sys
from collections.abc import Callable
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
sys.path[:1] = [str(ROOT), str(ROOT / "tests")]

# ruff: noqa: E402 (the repository's root must be on the path first)
import numpy as np
import pandas as pd
import soundfile
from own_recordings import manifest_rows, write_recordings
from tiny_backbones import write_tiny_backbone

from benchmarks import harness
from benchmarks.harness import Cost, Row, Section, fresh_process
from cljax.data import speech
from cljax.data.audio import decode
from cljax.data.augmentation import Augmentation
from cljax.data.decoding import Recording, read_recording
from cljax.data.resampling import resample
from cljax.strategies.lda import LDA
from cljax.sweeps.timing import Job, Timing, race
from cljax.systems.aasist import SMALL

SECTIONS = ("start-up", "stages", "run", "update", "report", "score", "export", "metrics")
SPEAKERS, CLIP_SECONDS, TRIALS = 10, 3, 70_000
FORMATS = (1, 16_000), (1, 44_100)
SCORES_IN_PYTHON = """import sys, cljax, numpy, soundfile
sound = soundfile.read(sys.argv[2], dtype="float32")[0]
cljax.Detector.from_run(sys.argv[1]).scores(numpy.tile(sound, (int(sys.argv[3]), 1, 1)))"""


def described(cost: Cost) -> str:
    return f"{harness.duration(cost.seconds)} and {cost.peak_bytes / 1e9:.2f} GB"


def tenfold(name: str, cost_at: Callable[[int], Cost]) -> Row:
    """Ten times the size against ten times the usual cost. `cost_at` takes the factor."""
    usual, large = cost_at(1), cost_at(10)
    remark = f"usual: {described(usual)}; tenfold: {described(large)}"
    return Row(name, Timing(large.seconds), "ten usual", Timing(10 * usual.seconds), "≥ 1", remark)


@dataclasses.dataclass
class Commands:
    """The sections. A `factor` multiplies the usual size, which is 20 files a task and take."""

    folder: Path
    takes: int
    trials: int
    _trained: dict[int, Cost] = dataclasses.field(default_factory=dict)

    def _files(self, factor: int = 1) -> int:
        return 2 * SPEAKERS * self.takes * factor

    def _manifest(self, factor: int, tasks: str = "ab") -> Path:
        """Tasks a and b, to train on, or c, to update with."""
        folder = self.folder / f"recordings{factor}"
        if not folder.exists():
            rows = manifest_rows("abc", SPEAKERS, self.takes * factor)
            write_recordings(folder, rows, FORMATS, CLIP_SECONDS)
            for some in ("ab", "c"):
                rows[rows["task"].isin([*some])].to_csv(folder / f"{some}.csv", index=False)
        return folder / f"{tasks}.csv"

    @functools.cached_property
    def _backbone(self) -> Path:
        return write_tiny_backbone(self.folder / "backbone")

    def _run(self, factor: int) -> Path:
        """The folder of a run with the default method, made with an empty cache."""
        out = self.folder / f"run{factor}"
        if factor not in self._trained:
            line = "run", self._manifest(factor), "--backbone", self._backbone, "--out", out
            self._trained[factor] = fresh_process(*line, cache=self.folder / f"cache{factor}")
        return out

    def start_up(self) -> Section:
        def least(*arguments: str, code: str = harness.CLJAX) -> Cost:
            return min(fresh_process(*arguments, code=code) for _ in range(3))

        costs = {
            "cljax --help": least("--help"),
            "import cljax": least(code="import cljax"),
            "import cljax, and use it": least(code="import cljax; cljax.Detector.from_run"),
        }
        jax = Timing(least(code="import jax").seconds)
        rows = [
            Row(name, Timing(cost.seconds), "import jax", jax, "", described(cost))
            for name, cost in costs.items()
        ]
        return Section("Start-up", "The fastest of three starts.", rows)

    def stages(self) -> Section:
        system = SMALL.adjusted(backbone=self._backbone)
        heard, manifest = system.preprocessing, self._manifest(1)
        paths = [manifest.parent / path for path in pd.read_csv(manifest)["path"]]

        def decoded(path: Path) -> Recording:
            name, waveform, rate_hz = read_recording(path)
            return Recording(name, resample(waveform, rate_hz, speech.RATE_HZ), speech.RATE_HZ)

        sounds, clips = [*map(decoded, paths)], np.stack([decode(path, heard) for path in paths])
        as_it_is = dataclasses.replace(heard, speech=False)
        calls = {
            "decoding": lambda: [*map(decoded, paths)],
            "finding speech": lambda: [[*speech.mark([x.waveform.T])] for x in sounds],
            "one augmented view": lambda: [Augmentation().view(x, as_it_is, 1) for x in sounds],
            "features": lambda: system.inputs(clips, LDA.inputs, system.network.constants),
        }
        timings = race({name: Job(call, len(paths)) for name, call in calls.items()}, 3)
        decoding = timings.pop("decoding")
        rows = [Row(name, timing, "decoding", decoding) for name, timing in timings.items()]
        return Section("Stages of a run", "For each file, one after another.", rows)

    def run(self) -> Section:
        def cost_at(factor: int) -> Cost:
            self._run(factor)
            return self._trained[factor]

        note = (
            f"The default method on two tasks, usually of {self._files()} files of {CLIP_SECONDS} "
            "s each, from an empty cache to the report."
        )
        return Section("cljax run", note, [tenfold("run", cost_at)])

    def update(self) -> Section:
        def cost_at(factor: int) -> Cost:
            line = self._run(factor), self._manifest(factor, "c")
            out, cache = (self.folder / f"{name}{factor}" for name in ("update", "cache"))
            return fresh_process("update", *line, "--out", out, cache=cache)

        return Section("cljax update", "A third task for that run.", [tenfold("update", cost_at)])

    def _of_run(self, command: str) -> Section:
        def cost_at(factor: int) -> Cost:
            out = self.folder / f"{command}{factor}"
            return fresh_process(command, self._run(factor), "--out", out)

        return Section(f"cljax {command}", "Of that run.", [tenfold(command, cost_at)])

    def report(self) -> Section:
        return self._of_run("report")

    def export(self) -> Section:
        return self._of_run("export")

    def score(self) -> Section:
        run, clip = self._run(1), next(self._manifest(1).parent.glob("audio/0_*.wav"))

        def files(factor: int) -> Cost:
            return fresh_process("score", run, self._manifest(factor))

        def long_file(factor: int) -> Cost:
            sound, rate_hz = soundfile.read(clip)
            soundfile.write(
                path := self.folder / "long.wav", np.tile(sound, count * factor), rate_hz
            )
            return fresh_process("score", run, path)

        def in_python(factor: int) -> Cost:
            return fresh_process(run, clip, count * factor, code=SCORES_IN_PYTHON)

        count = 2 * self._files()
        first, second = (fresh_process("score", run, clip) for _ in range(2))
        one = Timing(second.seconds), "first start", Timing(first.seconds), "", described(second)
        rows = [
            Row("score, one file", *one),
            tenfold("score, many files", files),
            tenfold("score, one long file", long_file),
            tenfold("scores in Python", in_python),
        ]
        return Section("Scoring", f"Usually {count} clips of {CLIP_SECONDS} s.", rows)

    def metrics(self) -> Section:
        def cost_at(factor: int) -> Cost:
            rng, count = np.random.default_rng(0), self.trials * factor
            genuine = rng.random(count) < 0.1
            table = {
                "score": rng.normal(3 * genuine).round(6),
                "label": np.where(genuine, "bonafide", "spoof"),
                "attack": np.where(genuine, "-", rng.choice([*"ABCDEFGH"], count)),
            }
            pd.DataFrame(table).to_csv(path := self.folder / "scores.csv", index=False)
            return fresh_process("metrics", path, "--by", "attack")

        note = f"Usually {self.trials:,} trials, as ASVspoof 2019 has, by eight attacks."
        return Section("cljax metrics", note, [tenfold("metrics", cost_at)])


def main() -> None:
    options = harness.parse_options(__doc__, SECTIONS)
    with harness.scratch_folder() as folder:
        work = Commands(folder, *((1, 1000) if options.quick else (2, TRIALS)))
        sections = {name: getattr(work, name.replace("-", "_")) for name in SECTIONS}
        harness.run_sections(sections, options)


if __name__ == "__main__":
    main()
