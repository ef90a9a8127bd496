import jax
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from cljax.optim import missing_directions, orthogonal, soft_projector


def test_the_float32_complement_stays_exact_over_a_long_run():
    rng = np.random.default_rng(0)
    means = (np.abs(rng.normal(size=160)) + 0.2 * rng.normal(size=(1000, 160))).astype("f")
    projector, _ = jax.lax.scan(
        lambda p, mean: (orthogonal.absorb(p, mean), None), np.eye(160, dtype="f"), means
    )
    exact = np.eye(160)
    for mean in means:
        gain = exact @ mean
        exact = exact - np.outer(gain, gain) / (1 + mean @ gain)
        exact /= np.linalg.norm(exact)
    values, vectors = np.linalg.eigh(exact)
    q = (vectors / (values**2 + 1e-10)) @ vectors.T
    assert np.linalg.norm(orthogonal.complement(projector) - q / np.linalg.norm(q)) < 1e-3


@given(st.integers(0, 99), st.floats(1e-3, 1e3))
def test_the_projector_ignores_scale_and_keeps_unused_directions(seed, scale):
    rows = np.random.default_rng(seed).normal(size=(3, 5))
    projector, unused = soft_projector(scale * rows.T @ rows, 0.1), np.linalg.svd(rows)[2][3:]
    np.testing.assert_allclose(projector, soft_projector(rows.T @ rows, 0.1), atol=1e-9)
    np.testing.assert_allclose(unused @ projector, unused, atol=1e-9)


@given(st.integers(0, 99), st.integers(0, 6), st.floats(0.1, 0.99))
def test_missing_directions_follow_sahas_rule(seed, rank, share):
    rng = np.random.default_rng(seed)
    basis = np.linalg.qr(rng.normal(size=(6, 6)))[0][:rank]
    inputs = rng.normal(size=(9, 6)) * rng.random(6)
    _, values, vectors = np.linalg.svd(inputs - inputs @ basis.T @ basis)
    held = np.sum((inputs @ basis.T) ** 2) + np.cumsum([0, *values**2])
    expected = vectors[: np.argmax(held >= share * np.sum(inputs**2))]
    found = missing_directions(np.pad(basis, ((0, 2), (0, 0))), inputs.T @ inputs, share)
    np.testing.assert_allclose(np.abs(found @ expected.T), np.eye(len(expected)), atol=1e-6)
