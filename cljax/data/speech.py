"""Finding the speech in a recording, whatever its level and offset, a block at a time."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from cljax.data.silero import FRAME_SAMPLES, RATE_HZ, UNITS, speech_probabilities

MIN_SAMPLES = RATE_HZ // 4
STEP_SAMPLES = 32 * FRAME_SAMPLES
# Silero's usual thresholds, for speech to begin and to go on.
BEGINS_ABOVE, GOES_ON_ABOVE = 0.5, 0.35
# Each frame is scaled by the recent peak level. That falls fast, so a beep hides no quiet speech.
HEARD_LEVEL = 0.1
LEVEL_FALL_DB_PER_FRAME = 1.0
LOWEST_LEVEL = 1e-10


class Listener(NamedTuple):
    """What `find_speech` keeps from one part of a recording to the next."""

    memory: Any = np.zeros((2, UNITS), np.float32)
    level: Any = np.float32(0)
    speaking: Any = np.False_


class Sound(NamedTuple):
    """Samples, with their places in the recording and whether each is speech."""

    samples: Float[np.ndarray, "sample microphone"]
    places: Int[np.ndarray, " sample"]
    spoken: Bool[np.ndarray, " sample"]

    def part(self, start: int, stop: int | None) -> "Sound":
        return Sound(*(values[start:stop] for values in self))

    def where(self, wanted: Bool[np.ndarray, " sample"]) -> "Sound":
        return Sound(*(values.compress(wanted, axis=0) for values in self))

    def then(self, other: "Sound") -> "Sound":
        return Sound(*map(np.concatenate, zip(self, other, strict=True)))


def find_speech(
    listener: Listener, waveform: Float[Array, "microphone sample"]
) -> tuple[Listener, Bool[Array, " frame"]]:
    """Which frames are speech in their loudest channel. The waveform is whole frames at 16 kHz."""
    frames = waveform.reshape(len(waveform), -1, FRAME_SAMPLES)
    frames -= frames.mean(axis=2, keepdims=True)
    levels = jnp.sqrt(jnp.square(frames).mean(axis=2))
    loudest = frames[levels.argmax(axis=0), jnp.arange(frames.shape[1])]

    def follow(peak: Array, level: Array) -> tuple[Array, Array]:
        peak = jnp.maximum(level, peak * 10 ** (-LEVEL_FALL_DB_PER_FRAME / 20))
        return peak, HEARD_LEVEL / jnp.maximum(peak, LOWEST_LEVEL)

    def decide(speaking: Array, probability: Array) -> tuple[Array, Array]:
        speaking = probability > jnp.where(speaking, GOES_ON_ABOVE, BEGINS_ABOVE)
        return speaking, speaking

    level, gains = jax.lax.scan(follow, listener.level, levels.max(axis=0))
    memory, probabilities = speech_probabilities(listener.memory, loudest * gains[:, None])
    speaking, spoken = jax.lax.scan(decide, listener.speaking, probabilities)
    return Listener(memory, level, speaking), spoken


def mark(
    blocks: Iterable[Float[np.ndarray, "sample microphone"]],
    microphones: int | None = None,
    listen: bool = True,
) -> Iterator[Sound]:
    """Yields a recording with its speech marked. How it was cut into blocks makes no difference.

    Args:
        blocks: At 16 kHz.
        microphones: Listen to this many of the first channels; by default to all.
        listen: If false, nothing is marked as speech, and any rate will do.
    """
    listener, start = Listener(), 0
    for samples in _steps(blocks):
        count, spoken = len(samples), np.zeros(len(samples), bool)
        if listen:
            heard = samples.T[:microphones]
            waveform = np.empty((len(heard), STEP_SAMPLES), np.float32)
            waveform[:, :count], waveform[:, count:] = heard, heard[:, -1:]
            with jax.default_device(_device()):
                listener, frames = _find_speech(listener, waveform)
            spoken = np.asarray(frames).repeat(FRAME_SAMPLES)[:count]
        yield Sound(samples, np.arange(start, start + count), spoken)
        start += count


def mix_down(waveform: Float[np.ndarray, "microphone sample"]) -> Float[np.ndarray, "1 sample"]:
    """The channels' mean, with those that would cancel most of the loudest one inverted."""
    if len(waveform) == 1:
        return waveform
    centred = waveform - waveform.mean(axis=1, keepdims=True)
    products = np.einsum("as,bs->ab", centred, centred)
    loudest = products.diagonal().argmax()
    signs = np.where(products[loudest] < -products[loudest, loudest] / 2, -1.0, 1.0)
    return (waveform * signs[:, None]).mean(axis=0, keepdims=True)


_find_speech = jax.jit(find_speech)


def _device() -> Any:
    """The CPU, unless JAX was denied it: an accelerator is slow at such small steps."""
    platforms = jax.config.values["jax_platforms"] or "cpu"
    return jax.local_devices(backend="cpu" if "cpu" in platforms else None)[0]


def _steps(blocks: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    held = np.zeros(0)
    for block in blocks:
        held = np.concatenate([held, block]) if len(held) else block
        while len(held) >= STEP_SAMPLES:
            yield held[:STEP_SAMPLES]
            held = held[STEP_SAMPLES:]
    if len(held):
        yield held
