"""Finding the speech in a recording, whatever its level and offset, a block at a time."""

import hashlib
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
# Each frame is scaled by the recent peak level. That falls fast, and is never far above the frame's
# own, so a beep hides no quiet speech.
HEARD_LEVEL = 0.1
LEVEL_FALL_DB_PER_FRAME, LEVEL_RANGE_DB = 1.0, 30.0
LOWEST_LEVEL = 1e-10
# Silero takes some frames to notice that speech has ended, and a few frames of a loud beep would
# drown a whole window. So a sound far above the voice must last, and still be sure speech.
INTERRUPTS_ABOVE_DB = 15.0
PROOF_FRAMES, SURE_ABOVE = 8, 0.9
VOICE_FALL_DB_PER_FRAME, VOICE_RISE_DB_PER_FRAME = 0.1, 3.0
# Nine hours of sound, at about 2 kB a step.
MAX_REMEMBERED_STEPS = 32_768


class Voice(NamedTuple):
    """The speech so far: its peak level, its frames, and the frames since it was drowned out."""

    level: Any = np.float32(0)
    frames: Any = np.int32(0)
    interrupted: Any = np.int32(0)


class Listener(NamedTuple):
    """What `find_speech` keeps from one part of a recording to the next."""

    memory: Any = np.zeros((2, UNITS), np.float32)
    level: Any = np.float32(0)
    speaking: Any = np.False_
    voice: Voice = Voice()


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
        fallen = peak / _ratio(LEVEL_FALL_DB_PER_FRAME)
        peak = jnp.clip(fallen, level, level * _ratio(LEVEL_RANGE_DB))
        return peak, HEARD_LEVEL / jnp.maximum(peak, LOWEST_LEVEL)

    def decide(speaking: Array, probability: Array) -> tuple[Array, Array]:
        speaking = probability > jnp.where(speaking, GOES_ON_ABOVE, BEGINS_ABOVE)
        return speaking, speaking

    level, gains = jax.lax.scan(follow, listener.level, levels.max(axis=0))
    memory, probabilities = speech_probabilities(listener.memory, loudest * gains[:, None])
    speaking, spoken = jax.lax.scan(decide, listener.speaking, probabilities)
    voice, spoken = jax.lax.scan(
        _unless_interrupted, listener.voice, (spoken, probabilities, levels.max(axis=0))
    )
    return Listener(memory, level, speaking, voice), spoken


def _unless_interrupted(voice: Voice, frame: tuple[Array, Array, Array]) -> tuple[Voice, Array]:
    spoken, probability, level = frame
    known = voice.frames >= PROOF_FRAMES
    loud = known & (level > voice.level * _ratio(INTERRUPTS_ABOVE_DB))
    proven = (voice.interrupted >= PROOF_FRAMES) & (probability > SURE_ABOVE)
    spoken &= ~loud | proven
    # The frame in which a beep begins must not lift the voice's level to meet it.
    ceiling = jnp.where(known & ~loud, voice.level * _ratio(VOICE_RISE_DB_PER_FRAME), jnp.inf)
    peak = jnp.clip(level, voice.level / _ratio(VOICE_FALL_DB_PER_FRAME), ceiling)
    return Voice(
        jnp.where(spoken, peak, voice.level),
        jnp.minimum(voice.frames + spoken.astype(jnp.int32), PROOF_FRAMES),
        jnp.where((loud | (voice.interrupted > 0)) & ~spoken, voice.interrupted + 1, 0),
    ), spoken


def _ratio(decibels: float) -> float:
    return 10 ** (decibels / 20)


def mark(
    blocks: Iterable[Float[np.ndarray, "sample microphone"]],
    microphones: int | None = None,
    listen: bool = True,
    remember: bool = False,
) -> Iterator[Sound]:
    """Yields a recording with its speech marked. How it was cut into blocks makes no difference.

    Args:
        blocks: At 16 kHz.
        microphones: Listen to this many of the first channels; by default to all.
        listen: If false, nothing is marked as speech, and any rate will do.
        remember: Keep what is found in this process, for a recording that will be heard again.
    """
    listener, start, so_far = Listener(), 0, hashlib.sha256()
    for samples in _steps(blocks):
        count, spoken = len(samples), np.zeros(len(samples), bool)
        if listen:
            heard = samples.T[:microphones]
            waveform = np.empty((len(heard), STEP_SAMPLES), np.float32)
            waveform[:, :count], waveform[:, count:] = heard, heard[:, -1:]
            if remember:
                so_far.update(len(waveform).to_bytes(4) + waveform.tobytes())
                listener, frames = _listen_once(so_far.digest(), listener, waveform)
            else:
                listener, frames = _listen(listener, waveform)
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
_remembered: dict[bytes, tuple[Listener, Any]] = {}


def _listen(listener: Listener, waveform: np.ndarray) -> tuple[Listener, Any]:
    with jax.default_device(_device()):
        return _find_speech(listener, waveform)


def _listen_once(key: bytes, listener: Listener, waveform: np.ndarray) -> tuple[Listener, Any]:
    """`key` stands for the recording up to the end of this step."""
    if (found := _remembered.get(key)) is None:
        if len(_remembered) >= MAX_REMEMBERED_STEPS:
            _remembered.popitem()  # The newest, so that each pass over a large corpus finds some.
        found = _remembered[key] = jax.tree.map(np.array, _listen(listener, waveform))
    return found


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
