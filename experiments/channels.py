"""Does a detector hold up in channels that its training never drew?

    python experiments/channels.py open/manifest.csv runs/channels

It passes a sample of the test clips through a phone band, a room, babble and AAC. It trains with
and without augmentation, and prints each final detector's errors at its own dev threshold.
Give --development while you change anything. docs/open-benchmark.md has the figures to expect.
"""

import io
from pathlib import Path

import av
import numpy as np
import pandas as pd
import pyroomacoustics as pra
import soundfile
import soxr
import tyro
from open_benchmark import read
from open_shortcuts import RATE_HZ
from scipy import signal

import cljax
from cljax.errors import InputError
from cljax.files import atomic
from cljax.metrics.detection import eer
from cljax.screen import Screen

BABBLE_TALKERS, BABBLE_BELOW_DB = 4, 15


def phone(clip: np.ndarray) -> np.ndarray:
    """300 to 3,400 Hz, in G.711's µ-law at 8 kHz."""
    taps = signal.firwin(255, (300, 3400), pass_zero=False, fs=8000)
    narrow, file = np.convolve(soxr.resample(clip, RATE_HZ, 8000), taps, "same"), io.BytesIO()
    soundfile.write(file, narrow / np.abs(narrow).max() / 2, 8000, "ULAW", format="WAV")
    return read(file.getvalue())


def room(clip: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """An image-source simulation of a room that rings for 0.4 s, heard from about 1.5 m."""
    size_m = rng.uniform((4, 3.5, 2.5), (7, 5, 3))
    absorption, _ = pra.inverse_sabine(0.4, size_m)
    box = pra.ShoeBox(size_m, fs=RATE_HZ, materials=pra.Material(absorption), max_order=20)
    place_m = rng.uniform((0.8, 1, 1), (1.5, 2.5, 1.8))
    box.add_source(place_m, signal=clip).add_microphone(place_m + np.array([1.4, 0.5, -0.2]))
    box.simulate()
    return box.mic_array.signals[0, : len(clip)]


def babble(clip: np.ndarray, talkers: list[np.ndarray]) -> np.ndarray:
    voices = np.sum([np.resize(talker / talker.std(), len(clip)) for talker in talkers], 0)
    return clip + voices * clip.std() / voices.std() / 10 ** (BABBLE_BELOW_DB / 20)


def aac(clip: np.ndarray) -> np.ndarray:
    """At 24 kbit/s."""
    file = io.BytesIO()
    with av.open(file, "w", "mp4") as container:
        stream = container.add_stream("aac", RATE_HZ, layout="mono", bit_rate=24_000)
        frame = av.AudioFrame.from_ndarray(np.float32(clip[None]), "fltp", "mono")
        frame.sample_rate = RATE_HZ
        container.mux([*stream.encode(frame), *stream.encode()])
    return read(file.getvalue())[: len(clip)]


def in_channels(tested: pd.DataFrame, clips: int, folder: Path) -> Path:
    """Writes the same clips in each channel, as the unseen tasks of a manifest."""
    shuffled = tested.drop_duplicates("path").sample(frac=1, random_state=0)
    sample, rows = shuffled.groupby("label").head(clips), []
    genuine = shuffled[shuffled["label"] == "bonafide"]
    folder.mkdir(parents=True, exist_ok=True)
    for number, row in enumerate(sample.itertuples()):
        clip, rng = read(Path(row.path)), np.random.default_rng(number)
        others = rng.choice(genuine["path"][genuine["speaker"] != row.speaker], BABBLE_TALKERS)
        heard = {
            "clean": clip,
            "phone": phone(clip),
            "room": room(clip, rng),
            "babble": babble(clip, [read(Path(path)) for path in others]),
            "aac": aac(clip),
        }
        for task, sound in heard.items():
            path = folder / f"{task}_{number}.flac"
            if not path.exists():
                with atomic(path) as scratch:
                    soundfile.write(scratch, sound / abs(sound).max() / 2, RATE_HZ, format="FLAC")
            rows.append((path.name, row.label, task, "test"))
    manifest = folder / "channels.csv"
    pd.DataFrame(rows, columns=["path", "label", "task", "split"]).to_csv(manifest, index=False)
    return manifest


def final_errors(run: cljax.Run) -> pd.DataFrame:
    """In percent, for each task: the mean of both error rates at the threshold, and the EER."""
    rows, ordering = [], run.spec.orderings[0]
    for method, seed in run.results[["method", "seed"]].drop_duplicates().to_numpy():
        threshold = run.threshold(method, ordering, seed)
        for task, tested in run.scores(method, ordering, seed).groupby("task", sort=False):
            scores, labels = tested["score"].to_numpy(), tested["label"].to_numpy()
            wrong = pd.Series((scores < threshold) != labels).groupby(labels).mean()
            rows.append((method, task, 100 * wrong.mean(), 100 * eer(scores, labels)))
    table = pd.DataFrame(rows, columns=["method", "task", "error", "eer"])
    return table.groupby(["method", "task"], sort=False).mean()


def main(
    manifest: Path,
    out: Path,
    /,
    method: str = "naive,lda",
    seeds: int = 1,
    clips: int = 100,
    development: bool = False,
) -> None:
    """Prints errors in each channel, with and without augmentation.

    Args:
        manifest: The open benchmark's.
        out: A folder for the altered clips and the runs.
        method: The methods to train.
        seeds: How many to average over.
        clips: How many of each class go through the channels.
        development: Leave the test split out, and test on the dev split.
    """
    table = pd.read_csv(manifest, dtype=str)
    table["path"] = [str(manifest.parent.resolve() / path) for path in table["path"]]
    if development:
        table = table[table["split"] != "test"].replace({"split": {"dev": "test"}})
    out = out / ("development" if development else "evaluation")
    learned = table["task"].isin(table["task"][table["split"] == "train"])
    altered = in_channels(table[learned & (table["split"] == "test")], clips, out / f"clips{clips}")
    table.to_csv(out / "manifest.csv", index=False)
    found = {}
    for name, augment in (("plain", "none"), ("augmented", None)):
        run = cljax.sweep(
            "run",
            out / name,
            manifests=out / "manifest.csv",
            test_on=altered,
            augment=augment,
            method=method,
            seeds=seeds,
            references=False,
            screen=Screen(quiet=True),
        )
        found[name] = final_errors(run)
    for figure, rows in pd.concat(found).items():
        print(f"\n{figure}, %\n{rows.unstack(sort=False).round(1).to_string()}")


if __name__ == "__main__":
    try:
        tyro.cli(main)
    except (InputError, FileNotFoundError) as error:
        raise SystemExit(str(error)) from None
