"""Times `cljax score` with a paper-size M-ALRAD. Needs Linux and the `torch` extra.

python benchmarks/scoring.py
python benchmarks/scoring.py --only bulk --json
"""

import contextlib
import dataclasses
import io
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import numpy as np

from benchmarks import harness
from benchmarks.harness import Row, Section
from benchmarks.noise_corpus import write_noise_corpus
from cljax.cli import main as cljax
from cljax.data.simulation.voice import synthetic_voice
from cljax.data.simulation.writer import write_wav
from cljax.diagnostics.throughput import MICROPHONES, Workload
from cljax.presets.options import RemascOptions
from cljax.presets.remasc import PAPER, SMALL, place
from cljax.sweeps.folder import run_experiment
from cljax.sweeps.timing import Job, Timing, race

# ReMASC's rate, so that the time includes resampling.
FILE_RATE_HZ = 44_100
VOICE_SECONDS = 4
ROUNDS = 3


@dataclasses.dataclass(frozen=True)
class Scoring:
    """The sections. `folder` holds a trained `run`."""

    workload: Workload
    folder: Path
    windows: int

    def _recordings(self, files: int, windows_each: int) -> Path:
        folder = self.folder / f"{files}x{windows_each}"
        folder.mkdir()
        frames = windows_each * self.workload.system.preprocessing.samples * FILE_RATE_HZ // 16_000
        voice = np.resize(8000 * synthetic_voice(0, 0, VOICE_SECONDS, FILE_RATE_HZ), frames)
        recording = np.tile(voice.astype(np.int16), (MICROPHONES, 1))
        for number in range(files):
            write_wav(folder / f"{number}.wav", recording, FILE_RATE_HZ)
        return folder

    def one_file(self) -> Section:
        line = "score", self.folder / "run", self._recordings(1, 1)
        job = Job(lambda: harness.fresh_process(*line, cache=self.folder / "empty"))
        warm = race({"score": job}, ROUNDS)["score"]
        first = Timing(warm.warm_up_seconds)
        row = Row("one file", Timing(warm.seconds), "first start", first, "cljax ≤ 3 s")
        return Section("One file", "From starting the command to its end.", [row])

    def bulk(self) -> Section:
        def command(recordings: Path) -> None:
            with contextlib.redirect_stderr(io.StringIO()):
                out = self.folder / "scores.csv"
                cljax(["score", str(self.folder / "run"), str(recordings), "--out", str(out)])

        def job(files: int) -> Job:
            recordings = self._recordings(files, self.windows // files)
            return Job(lambda: command(recordings), self.windows, lambda: command(brief))

        brief = self._recordings(2, 1)
        jobs = {"files of one window": job(self.windows), "one long file": job(1)}
        model = self.workload.scoring(self.workload.lane("naive"))
        timings = race(jobs | {"model": model}, ROUNDS)
        note = (
            f"One window of {self.windows:,}, from 44.1 kHz WAV files, with loading the run and "
            "writing the scores. The model alone gets prepared arrays."
        )
        rows = [Row(name, timings[name], "model alone", timings["model"], "≥ 0.8") for name in jobs]
        return Section("Bulk scoring", note, rows)


def main() -> None:
    options = harness.parse_options(__doc__, ("one-file", "bulk"))
    workload = Workload(SMALL, batches=2, gpm_rank=8) if options.quick else Workload(PAPER)
    with harness.scratch_folder() as folder:
        corpus = write_noise_corpus(folder / "corpus", tasks=1, train=8, seconds=1)
        brief = RemascOptions(
            data=corpus,
            out=folder / "run",
            scale="small" if options.quick else "paper",
            precision=workload.compute.precision,
            epochs=1,
            seeds=1,
            references=False,
        )
        run_experiment(*place(brief, harness.QUIET))
        scoring = Scoring(workload, folder, windows=16 if options.quick else 1024)
        harness.run_sections({"one-file": scoring.one_file, "bulk": scoring.bulk}, options)


if __name__ == "__main__":
    main()
