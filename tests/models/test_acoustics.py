import jax
import numpy as np
import pytest

from cljax.models.acoustics import acoustic_statistics

statistics = jax.jit(acoustic_statistics)


def noise(microphones, seed=0):
    return np.random.default_rng(seed).normal(size=(3, microphones, 8000)).astype("f")


def test_gain_and_other_recordings_in_the_batch_change_nothing():
    sound = noise(2)
    changed = np.concatenate([sound[:1] / 100, noise(2, seed=1)[1:]])
    np.testing.assert_allclose(statistics(changed)[0], statistics(sound)[0], atol=1e-3)


def test_coherence_is_one_for_a_single_source_and_low_for_independent_noise():
    independent = noise(2)
    delayed = np.stack([independent[:, 0], np.roll(independent[:, 0], 2, axis=1)], 1)
    bands = statistics(independent).shape[1] // 10
    # The first of 32 frames is mirrored, and can count against the others.
    assert statistics(delayed)[:, -bands:].min() > 0.93
    assert statistics(independent)[:, -bands:].mean() < 0.25


@pytest.mark.parametrize("microphones", [1, 2])
def test_silence_and_silent_channels_give_finite_values(microphones):
    sound = noise(microphones)
    sound[0], sound[1, -1], sound[2, :, 1000:] = 0, 0, 0
    assert np.isfinite(statistics(sound)).all()


def test_a_clip_padded_with_zeros_is_heard_as_if_repeated():
    short = noise(2)[..., :3000]
    padded, repeated = (np.pad(short, ((0, 0), (0, 0), (0, 5000)), m) for m in ("constant", "wrap"))
    np.testing.assert_array_equal(statistics(padded), statistics(repeated))
