"""A detector as files that need JAX, and not cljax."""

import datetime
import json
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from safetensors.numpy import save

from cljax.data import speech
from cljax.data.audio import normalised
from cljax.data.output import new_folder
from cljax.detect.detector import Detector
from cljax.errors import InputError
from cljax.models.backbones import portable_attention
from cljax.models.output import bonafide_score
from cljax.optim.paths import by_path, replace_paths
from cljax.train.devices import tree_bytes
from cljax.train.problem import Network
from cljax.version import versions

PROGRAM_FILE, WEIGHTS_FILE = "detector.jaxexport", "weights.safetensors"
DESCRIPTION_FILE = "detector.json"
PLATFORMS = ("cpu", "cuda", "tpu")
# The program is one FlatBuffer, which holds 2**31 bytes.
MAX_EMBEDDED_BYTES = 2e9
MAX_CLIPS_PER_STEP = 1024
EXPIRY = (
    "JAX promises to load a program only in releases up to six months newer than the one that "
    "exported it, or three weeks older. Install the version of JAX given here. Or run `cljax "
    "export` again under the new one, on the run folder and with the settings given here. Keep "
    "that folder: these files cannot be converted."
)

Clips = Float[Array, "batch microphone sample"]


def export_detector(
    detector: Detector, folder: Path | str, *, clips_per_step: int = 8, embed_weights: bool = True
) -> None:
    """Writes a `jax.export` program from waveforms to scores, its weights and a description.

    The score is NaN for a clip that `Detector.scores` would refuse.

    Args:
        detector: The model.
        folder: A new or empty folder.
        clips_per_step: The program takes a batch of any size, and works through it this many
            clips at a time. A smaller batch costs as much as one step.
        embed_weights: If false, the program takes the weights as a second argument.
    """
    if not 1 <= clips_per_step <= MAX_CLIPS_PER_STEP:
        raise InputError(f"`clips_per_step=` must be from 1 to {MAX_CLIPS_PER_STEP}.")
    left_out = detector.strategy.only_for_training
    memory = {name: x for name, x in detector.state.memory.items() if name not in left_out}
    trees = detector.state._replace(memory=memory)._asdict() | detector.network.constants
    weights = {path: np.asarray(leaf, order="C") for path, leaf in by_path(trees).items()}
    if embed_weights and (size_bytes := tree_bytes(weights)) > MAX_EMBEDDED_BYTES:
        raise InputError(
            f"The weights take {size_bytes / 1e9:.1f} GB, and a program holds at most "
            f"{MAX_EMBEDDED_BYTES / 1e9:.0f}. Give `embed_weights=False`."
        )

    def scores(waveforms: Clips, weights: dict[str, Any]) -> Float[Array, " batch"]:
        given = replace_paths(trees, jax.tree.map(jnp.asarray, weights))
        constants = {name: given.pop(name) for name in detector.network.constants}
        network = Network(detector.network.module, constants)

        def step(rows: Array) -> Array:
            clips, usable = jax.vmap(partial(_heard, detector))(waveforms[rows])
            clips = normalised(clips, detector.preprocessing)
            inputs = detector.system.traced_inputs(clips, detector.strategy.inputs, constants)
            state = detector.state._replace(**given)
            logits = detector.strategy.forward(network, state, inputs, None)[0].logits
            return jnp.where(usable, bonafide_score(logits), jnp.nan)

        # The models lay out their tiles for a known batch size. The last step repeats a clip.
        batch = waveforms.shape[0]
        steps = (batch + clips_per_step - 1) // clips_per_step
        rows = jnp.minimum(jnp.arange(steps * clips_per_step), batch - 1)
        return jax.lax.map(step, rows.reshape(steps, clips_per_step)).ravel()[jnp.arange(batch)]

    shape = (*jax.export.symbolic_shape("batch"), *detector.preprocessing.shape)
    waveforms = jax.ShapeDtypeStruct(shape, np.float32)
    function: Any = (lambda waveforms: scores(waveforms, weights)) if embed_weights else scores
    arguments = (waveforms,) if embed_weights else (waveforms, weights)
    with new_folder(folder) as scratch, portable_attention():
        exported = jax.export.export(jax.jit(function), platforms=PLATFORMS)(*arguments)
        (scratch / PROGRAM_FILE).write_bytes(exported.serialize())
        (scratch / WEIGHTS_FILE).write_bytes(save(weights))
        settings = {"weights_embedded": embed_weights, "clips_per_step": clips_per_step}
        description = _describe(detector) | settings
        (scratch / DESCRIPTION_FILE).write_text(json.dumps(description, indent=1) + "\n")


def _heard(detector: Detector, clip: Float[Array, "microphone sample"]) -> tuple[Array, Array]:
    """A clip's one window, as `Detector.windows` makes it, and whether it can be scored."""
    samples, preprocessing = clip.shape[1], detector.preprocessing
    varies = clip.max(axis=1) > clip.min(axis=1)
    usable = varies.any() & jnp.isfinite(clip).all()
    if not preprocessing.holds_speech:
        return clip, usable
    padded = jnp.pad(clip, ((0, 0), (0, -samples % speech.FRAME_SAMPLES)), "edge")
    spoken = speech.find_speech(speech.Listener(), padded)[1].repeat(speech.FRAME_SAMPLES)[:samples]
    count, places = spoken.sum(), jnp.arange(samples)
    usable &= count >= speech.MIN_SAMPLES
    if not preprocessing.speech:
        return clip, usable
    filled, share = (places < count)[None], 1 / jnp.maximum(count, 1)
    kept = clip[:, jnp.flatnonzero(spoken, size=samples)[places % jnp.maximum(count, 1)]]
    kept -= (kept * filled).sum(axis=1, keepdims=True) * share
    kept /= jnp.sqrt(jnp.square(kept * filled).sum() * share / len(kept))
    return jnp.where(usable & (filled | (preprocessing.pad == "repeat")), kept, 0), usable


def _describe(detector: Detector) -> dict[str, Any]:
    return {
        "input": ["batch", *detector.preprocessing.shape],
        "output": "One score for each clip. A score at or above the threshold means genuine. "
        "NaN means that the clip holds nothing to decide on.",
        "threshold": detector.threshold,
        "preprocessing": detector.preprocessing.describe(),
        "versions": versions("jax", "jaxlib"),
        "exported_on": datetime.date.today().isoformat(),
        "if_it_does_not_load": EXPIRY,
        **detector.origin,
    }
