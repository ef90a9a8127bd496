"""Builds the open benchmark: real generators' fakes of LibriSpeech, as a manifest for `cljax run`.

    python experiments/open_benchmark.py LibriSpeech open --piper-python piper/bin/python \
        --reader-seconds 10 --vctk vctk_codec_pairs.tar

A vocoder, a formant synthesiser, a neural synthesiser and a neural codec are learned in turn. A
further voice and a further bit rate have only test rows. This is not RAMI, and its figures do not
compare with that paper's. docs/open-benchmark.md says what to install.
"""

import functools
import hashlib
import importlib
import io
import json
import math
import shutil
import subprocess
import tarfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import soundfile
import soxr
import tyro
from huggingface_hub import hf_hub_download
from open_shortcuts import RATE_HZ, cut_alike, measure, shortcut_table
from rich.progress import track

from cljax.data.decoding import read_header, read_recording
from cljax.errors import InputError, raise_problems
from cljax.files import atomic

GENUINE = "genuine"
# Each task's attacks. A reader's utterances all meet the same one.
SEEN = {
    "world": ("world",),
    "espeak": ("espeak",),
    "piper": ("piper-ljspeech", "piper-john"),
    "mimi": ("mimi-550", "mimi-1100", "mimi-2200"),
}
UNSEEN = {"unseen_voice": ("piper-cori",), "unseen_bit_rate": ("mimi-4400",)}
UNSEEN_CODECS = "unseen_codecs"
SPLIT_SHARES = {"train": 0.5, "dev": 0.2, "test": 0.3}
MIN_SOURCE_SECONDS = 3
COLUMNS = ["path", "label", "task", "split", "speaker", "attack"]

MIMI, WHISPER, PIPER = "kyutai/mimi", "openai/whisper-tiny", "rhasspy/piper-voices"
MIMI_BITS_PER_CODEBOOK_SECOND = 137.5
PIPER_VOICES = {
    "piper-ljspeech": "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx",
    "piper-john": "en/en_US/john/medium/en_US-john-medium.onnx",
    "piper-cori": "en/en_GB/cori/high/en_GB-cori-high.onnx",
}
PIPER_SCRIPT = Path(__file__).with_name("open_piper.py")
ESPEAK_ACCENTS = ("en-us", "en-gb")
ESPEAK_VARIANTS = ("m1", "m2", "m3", "m4", "f1", "f2", "f3", "f4")


class Settings(NamedTuple):
    """All that decides the files' content, beside the recordings."""

    seed: int
    reader_seconds: float
    clip_seconds: float


def draws(*key: object) -> np.random.Generator:
    """Random numbers that depend on the key alone, and not on what was made before."""
    return np.random.default_rng(list(hashlib.sha256(" ".join(map(str, key)).encode()).digest()))


def split_of(speaker: str) -> str:
    place = int.from_bytes(hashlib.sha256(speaker.encode()).digest()[:4]) / 2**32
    return list(SPLIT_SHARES)[np.searchsorted(np.cumsum([*SPLIT_SHARES.values()]), place)]


def read(file: Path | bytes, seconds: float | None = None) -> np.ndarray:
    recording = read_recording(file, None if pd.isna(seconds) else seconds)
    return soxr.resample(recording.waveform.mean(0), recording.sample_rate_hz, RATE_HZ)


def write(path: Path, waveform: np.ndarray, subtype: str = "FLOAT") -> None:
    with atomic(path) as scratch:
        soundfile.write(scratch, waveform, RATE_HZ, subtype, format=path.suffix[1:])


def write_text(path: Path, text: str) -> None:
    with atomic(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def find_sources(speech: Path, reader_seconds: float) -> pd.DataFrame:
    """The utterances of each reader's first seconds, with their text if transcripts are there."""
    files = {file.stem: file for file in sorted(speech.rglob("[0-9]*-[0-9]*-[0-9]*.flac"))}
    if not files:
        raise InputError(f"{speech} has no files named like 19-198-0001.flac. Give LibriSpeech.")
    sources = pd.DataFrame(sorted(files.items()), columns=["source", "file"])
    sources["speaker"] = sources["source"].str.partition("-")[0]
    sources["split"] = sources["speaker"].map(split_of)
    if lacking := set(SPLIT_SHARES) - set(sources["split"]):
        raise InputError(f"No reader in {speech} falls in {min(lacking)}. Give more readers.")
    transcripts = (path.read_text(encoding="utf-8") for path in speech.rglob("*.trans.txt"))
    texts = dict(line.partition(" ")[::2] for text in transcripts for line in text.splitlines())
    taken = []
    for _, utterances in sources.groupby("speaker"):
        left = reader_seconds
        for row in utterances.to_dict("records"):
            if left < MIN_SOURCE_SECONDS:
                break
            whole = read_header(row["file"]).seconds
            seconds = min(whole, left)
            left -= seconds
            # espeak-ng would spell out some words in capitals.
            words = texts.get(row["source"], "").lower().split()
            text = " ".join(words[: math.ceil(len(words) * seconds / whole)])
            taken.append(row | {"seconds": seconds, "text": text})
    return pd.DataFrame(taken)


def without_repeats(sources: pd.DataFrame) -> pd.DataFrame:
    """Drops texts without words, and all but the first reading of a sentence."""
    letters = sources["text"].str.lower().str.replace(r"\W", "", regex=True)
    return sources[(letters != "") & ~letters.duplicated()]


def plan_fakes(sources: pd.DataFrame, seed: int) -> pd.DataFrame:
    """One fake of each source for each task, but only of test sources for the unseen tasks."""
    tasks = []
    for task, attacks in (SEEN | UNSEEN).items():
        rows = sources[sources["split"] == "test"] if task in UNSEEN else sources
        chosen = [str(draws(seed, task, speaker).choice(attacks)) for speaker in rows["speaker"]]
        tasks.append(rows.assign(task=task, attack=chosen))
    return pd.concat(tasks, ignore_index=True)


def raw_path(out: Path, attack: str, source: str) -> Path:
    return out / "raw" / attack / f"{source}.wav"


def load_tools(piper_python: Path, threads: int, transcribe: bool) -> None:
    """Loads the models, or names everything that is missing in one error."""
    problems = []
    if not shutil.which("espeak-ng"):
        problems.append("The program espeak-ng is missing. Install your system's package of it.")
    for module in ("pyworld", "torch", "transformers"):
        try:
            importlib.import_module(module)
        except ImportError as error:
            problems.append(f"{module} cannot be used ({error}). Install '.[open,torch]'.")
    try:
        run_piper(piper_python, [])
    except (OSError, InputError):
        problems.append(
            f"{piper_python} cannot run Piper. Install piper-tts for Python 3.14, "
            "and give that interpreter as --piper-python."
        )
    if not problems:
        importlib.import_module("torch").set_num_threads(threads)
        loaders = {MIMI: mimi_model, PIPER: lambda: [piper_model(each) for each in PIPER_VOICES]}
        for name, load in (loaders | ({WHISPER: whisper_model} if transcribe else {})).items():
            try:
                load()
            # The hub's client raises its own errors, the system's and those of its HTTP library.
            except Exception as error:
                reason = str(error).partition("\n")[0]
                problems.append(f"{name} cannot be loaded from the model hub: {reason}")
    raise_problems("The benchmark cannot be built yet:", problems)


@functools.cache
def mimi_model() -> Any:
    from transformers import MimiModel

    return MimiModel.from_pretrained(MIMI).eval()


@functools.cache
def whisper_model() -> Any:
    from transformers import logging, pipeline

    logging.set_verbosity_error()  # It would warn of its own defaults at every utterance.
    return pipeline("automatic-speech-recognition", WHISPER, device="cpu")


@functools.cache
def piper_model(voice: str) -> str:
    hf_hub_download(PIPER, f"{PIPER_VOICES[voice]}.json")
    return hf_hub_download(PIPER, PIPER_VOICES[voice])


def run(command: list[str | Path], text: str) -> bytes:
    done = subprocess.run(command, input=text.encode(), capture_output=True, check=False)
    if done.returncode:
        raise InputError(f"{command[0]} failed:\n{done.stderr.decode(errors='replace')}")
    return done.stdout


def run_piper(python: Path, jobs: list[dict[str, Any]]) -> None:
    run([python, PIPER_SCRIPT], json.dumps(jobs))


def with_texts(sources: pd.DataFrame, out: Path) -> pd.DataFrame:
    """Has Whisper write down the utterances that have no transcript."""
    texts = []
    for row in track(list(sources.itertuples()), "texts"):
        path = out / "text" / f"{row.source}.txt"
        if not path.exists():
            # Whisper hears 30 s at most, and the limit on tokens ends its occasional loops.
            options = {"language": "en", "num_beams": 1, "max_new_tokens": 128}
            heard = read(row.file, min(row.seconds, 30))
            write_text(path, row.text or whisper_model()(heard, generate_kwargs=options)["text"])
        texts.append(path.read_text(encoding="utf-8").strip())
    return sources.assign(text=texts)


def world(row: Any, seed: int) -> np.ndarray:
    import pyworld

    original = read(row.file, row.seconds).astype(float)
    return pyworld.synthesize(*pyworld.wav2world(original, RATE_HZ), RATE_HZ)


def espeak(row: Any, seed: int) -> np.ndarray:
    rng = draws(seed, "espeak", row.speaker)
    voice = f"{rng.choice(ESPEAK_ACCENTS)}+{rng.choice(ESPEAK_VARIANTS)}"
    manner = ["-p", str(rng.integers(35, 65)), "-s", str(rng.integers(135, 165))]
    sound = run(["espeak-ng", "--stdin", "--stdout", "-v", voice, *manner], row.text)
    # The streamed header has no true length, which cljax's reader would take for truncation.
    return soxr.resample(*soundfile.read(io.BytesIO(sound)), RATE_HZ)


def mimi(row: Any, seed: int) -> np.ndarray:
    import torch

    model, original = mimi_model(), read(row.file, row.seconds)
    rate_hz = model.config.sampling_rate
    codebooks = round(int(row.attack.removeprefix("mimi-")) / MIMI_BITS_PER_CODEBOOK_SECOND)
    with torch.inference_mode():
        heard = torch.from_numpy(soxr.resample(original, RATE_HZ, rate_hz))[None, None]
        decoded = model(heard, num_quantizers=codebooks).audio_values[0, 0].numpy()
    return soxr.resample(decoded, rate_hz, RATE_HZ)[: len(original)]


def piper_job(row: Any, seed: int) -> dict[str, Any]:
    rng = draws(seed, row.attack, row.source)
    # Piper talks faster than the readers, and each source is cut to its shortest version.
    return {"text": row.text, "seed": int(rng.integers(2**31)), "slowness": rng.uniform(1.0, 1.2)}


GENERATORS = {"world": world, "espeak": espeak, "mimi": mimi}


def generate(fakes: pd.DataFrame, out: Path, seed: int, piper_python: Path, threads: int) -> None:
    """Writes the fakes that are still missing, whole and as their generators give them."""
    missing = fakes[[not raw_path(out, r.attack, r.source).exists() for r in fakes.itertuples()]]
    for attack, group in missing.groupby("attack", sort=False):
        rows = [(row, raw_path(out, attack, row.source)) for row in group.itertuples()]
        if attack in PIPER_VOICES:
            print(f"{attack}: {len(rows)} sentences", flush=True)
            common = {"model": piper_model(attack), "threads": threads}
            jobs = [common | piper_job(row, seed) | {"path": str(path)} for row, path in rows]
            run_piper(piper_python, jobs)
        else:
            for row, path in track(rows, attack):
                write(path, GENERATORS[attack.partition("-")[0]](row, seed))


def read_codec_pairs(archive: Path) -> pd.DataFrame:
    """CodecFake's VCTK samples, genuine ones included, with each file's content as `file`."""
    try:
        with tarfile.open(archive) as tar:
            files = {Path(each.name): tar.extractfile(each).read() for each in tar if each.isfile()}
        (index,) = (name for name in files if name.name == "index.csv")
        table = pd.read_csv(io.BytesIO(files[index]), dtype=str)
        # The names become paths, which must stay in the folder.
        names = table[["utterance", "speaker", "system"]].replace(r"[^\w-]", "_", regex=True)
        rows = names.rename(columns={"utterance": "source", "system": "attack"})
        rows["file"] = [files[index.parent / file] for file in table["file"]]
    except (OSError, tarfile.TarError, KeyError, ValueError) as error:
        raise InputError(
            f"Cannot read {archive} as a tar file of audio and one index.csv, which has the "
            "columns file, system, speaker and utterance. Give vctk_codec_pairs.tar."
        ) from error
    return rows.assign(task=UNSEEN_CODECS, split="test", seconds=None)


def recordings_of(fakes: pd.DataFrame, out: Path) -> pd.DataFrame:
    """Each fake's whole file, and in the same task its source."""
    files = [raw_path(out, row.attack, row.source) for row in fakes.itertuples()]
    both = [fakes.assign(attack=GENUINE), fakes.assign(file=files, seconds=None)]
    return pd.concat(both, ignore_index=True)


def labelled(rows: pd.DataFrame) -> pd.DataFrame:
    return rows.assign(label=np.where(rows["attack"] == GENUINE, "bonafide", "spoof"))


def write_clips(recordings: pd.DataFrame, out: Path, settings: Settings) -> pd.DataFrame:
    """Cuts each source and its fakes alike, and gives the manifest."""
    written = []
    for source, rows in track(list(recordings.groupby("source")), "clips"):
        distinct = rows.drop_duplicates("attack").itertuples()
        versions = {row.attack: read(row.file, row.seconds) for row in distinct}
        own_draws = functools.partial(draws, settings.seed, source)
        for attack, clips in cut_alike(versions, settings.clip_seconds, own_draws).items():
            for number, clip in enumerate(clips):
                path = f"audio/{attack}/{source}-{number}.flac"
                if not (out / path).exists():
                    write(out / path, clip, "PCM_16")
                written.append((source, attack, path))
    paths = pd.DataFrame(written, columns=["source", "attack", "path"])
    return labelled(recordings.merge(paths))[COLUMNS]


def measure_shortcuts(recordings: pd.DataFrame, manifest: pd.DataFrame, out: Path) -> pd.DataFrame:
    """The shortcut classifier's errors on the whole recordings, and on the benchmark's clips."""
    clips = manifest.assign(file=[out / path for path in manifest["path"]], seconds=None)
    features = functools.cache(lambda file, seconds: measure(read(file, seconds)))
    tables = {}
    for name, rows in {"untreated": labelled(recordings), "benchmark": clips}.items():
        rows = rows[rows["split"] != "test"].reset_index(drop=True)
        found = pd.DataFrame(map(features, rows["file"], rows["seconds"]))
        tables[name] = shortcut_table(rows[["task", "split", "speaker", "label"]].join(found))
    return pd.concat(tables, names=["audio"])


def check_folder(out: Path, description: str) -> None:
    """Accepts a folder that is new, empty, or left by the same command."""
    marker = out / "open-benchmark.json"
    if marker.is_file():
        if marker.read_text(encoding="utf-8") != description:
            raise InputError(f"{marker} names other recordings or settings. Give a new folder.")
    elif out.exists() and (out.is_file() or any(out.iterdir())):
        raise InputError(f"{out} holds other files. Give a new or empty folder.")


def main(
    speech: Path,
    out: Path,
    /,
    piper_python: Path,
    vctk: Path | None = None,
    reader_seconds: float = 60.0,
    clip_seconds: float = 2.0,
    seed: int = 0,
    threads: int = 1,
) -> None:
    """Writes OUT/manifest.csv and its audio. The same command resumes.

    Args:
        speech: A folder of LibriSpeech, with some tens of readers or more.
        out: A new or empty folder.
        piper_python: A Python interpreter that has piper-tts.
        vctk: vctk_codec_pairs.tar, which adds a task of unseen codecs.
        reader_seconds: How much of each reader's speech to use.
        clip_seconds: Clips last once to twice this long, unless their utterance is shorter.
        seed: Draws the voices, bit rates, noise and levels. The splits never change.
        threads: For the neural generators.
    """
    if threads < 1 or not (1 <= clip_seconds <= 10 and reader_seconds >= MIN_SOURCE_SECONDS):
        raise InputError(
            "Give --threads of 1 or more, --clip-seconds of 1 to 10, "
            f"and --reader-seconds of {MIN_SOURCE_SECONDS} or more."
        )
    settings = Settings(seed, float(reader_seconds), float(clip_seconds))
    sources = find_sources(speech, reader_seconds)
    digest = hashlib.sha256(" ".join(sources["source"]).encode()).hexdigest()
    description = json.dumps(settings._asdict() | {"sources": digest})
    check_folder(out, description)
    pairs = read_codec_pairs(vctk) if vctk else None
    load_tools(piper_python, threads, transcribe=(sources["text"] == "").any())
    write_text(out / "open-benchmark.json", description)

    fakes = plan_fakes(without_repeats(with_texts(sources, out)), seed)
    generate(fakes, out, seed, piper_python, threads)
    recordings = pd.concat([recordings_of(fakes, out), pairs], ignore_index=True)
    manifest = write_clips(recordings, out, settings)
    write_text(out / "manifest.csv", manifest.to_csv(index=False))
    counts = manifest.groupby(["task", "split", "label"], sort=False).size().unstack([1, 2])
    print(counts.sort_index(axis=1).to_string(float_format="{:.0f}".format, na_rep=""))

    shortcuts = measure_shortcuts(recordings, manifest, out)
    write_text(out / "shortcuts.csv", shortcuts.to_csv(float_format="%.1f"))
    print("\nDev EER (%) from level, length, bandwidth and silence alone. A guess scores 50.")
    print(shortcuts.to_string(float_format="{:.1f}".format))
    print("low, high: the 95% interval over redrawn speakers. The last four use one cue each.")
    print(f"\nTrain with: cljax run {out / 'manifest.csv'}")


if __name__ == "__main__":
    try:
        tyro.cli(main)
    except InputError as error:
        raise SystemExit(error) from None
