"""Speaks the open benchmark's sentences with Piper, in an environment of its own.

    python experiments/open_benchmark.py LibriSpeech open --piper-python piper/bin/python

That command runs this file with the given Python, because onnxruntime has no build for the one
that cljax needs. Standard input is a JSON list of jobs, each with the arguments of `speak`.
"""

import json
import sys
import wave
from pathlib import Path


def main() -> None:
    import onnxruntime
    from piper_tts import PiperConfig, PiperVoice, SynthesisConfig

    def speak(model: str, text: str, seed: int, slowness: float, threads: int, path: str) -> None:
        # A session takes its seed when it opens, so a resumed build needs one for each sentence.
        onnxruntime.set_seed(seed)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        config = PiperConfig.from_dict(json.loads(Path(f"{model}.json").read_bytes()))
        voice = PiperVoice(onnxruntime.InferenceSession(model, options), config)
        scratch = Path(f"{path}.partial")
        scratch.parent.mkdir(parents=True, exist_ok=True)
        with wave.open(str(scratch), "wb") as file:
            voice.synthesize_wav(text, file, SynthesisConfig(length_scale=slowness))
        scratch.replace(path)

    for job in json.load(sys.stdin):
        speak(**job)


if __name__ == "__main__":
    main()
