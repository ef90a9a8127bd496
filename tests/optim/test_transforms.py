import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cljax.optim import extend_basis, principal_directions, project_away, pull_towards

seeds = st.integers(0, 2**31)


@given(seeds)
def test_pull_is_the_gradient_of_the_penalty(seed):
    rng = np.random.default_rng(seed)
    params, anchor, fisher = ([rng.random(3), {"b": rng.random((2, 2))}] for _ in range(3))

    def penalty(params):
        squares = jax.tree.map(lambda p, a, f: (f * (p - a) ** 2).sum(), params, anchor, fisher)
        return 7 / 2 * sum(jax.tree.leaves(squares))

    tx = pull_towards(anchor, fisher, 7.0)
    pulled, _ = tx.update(optax.tree.zeros_like(params), tx.init(params), params)
    for ours, theirs in zip(
        *map(jax.tree.leaves, (pulled, jax.grad(penalty)(params))), strict=True
    ):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)


@given(seeds, st.sampled_from([6, 24]))
def test_projection_after_adamw_leaves_the_subspace_alone(seed, size):
    rng = np.random.default_rng(seed)
    basis = np.linalg.qr(rng.normal(size=(size, 3)))[0].T
    params = {"layer": {"kernel": jnp.asarray(rng.normal(size=(2, 3, 4))), "bias": jnp.ones(4)}}
    padded = np.concatenate([basis, np.zeros((2, size))])
    plain, guarded = (
        optax.adamw(0.1),
        optax.chain(optax.adamw(0.1), project_away({"layer/kernel": padded})),
    )
    free, kept = (tx.update(params, tx.init(params), params)[0]["layer"] for tx in (plain, guarded))
    expected = (np.eye(size) - basis.T @ basis) @ np.reshape(free["kernel"], (size, -1))
    np.testing.assert_allclose(np.reshape(kept["kernel"], (size, -1)), expected, atol=1e-6)
    np.testing.assert_array_equal(kept["bias"], free["bias"])


def test_a_mistyped_path_is_refused():
    with pytest.raises(ValueError, match="kernal"):
        project_away({"kernal": np.eye(2)}).init({"kernel": np.ones(2)})


@given(seeds, st.integers(1, 12), st.integers(1, 12), st.sampled_from([1, 2]))
def test_principal_directions_match_the_svd(seed, samples, size, power):
    matrix = np.random.default_rng(seed).normal(size=(samples, size))
    _, values, vectors = np.linalg.svd(matrix, full_matrices=False)
    rank = np.searchsorted(np.cumsum(values**power), 0.8 * np.sum(values**power)) + 1
    ours = principal_directions(matrix, 0.8, power=power)
    np.testing.assert_allclose(np.abs(ours @ vectors[:rank].T), np.eye(rank), atol=1e-6)


def test_zero_gradients_have_no_direction():
    assert principal_directions(np.zeros((3, 5)), 0.97).shape == (0, 5)


@given(seeds, st.integers(0, 8), st.integers(0, 8))
def test_extended_basis_is_orthonormal_and_takes_in_the_candidates(seed, rank, count):
    rng = np.random.default_rng(seed)
    basis, candidates = (np.linalg.qr(rng.normal(size=(8, 8)))[0][:n] for n in (rank, count))
    whole = np.concatenate([basis, extend_basis(basis, candidates, 0.1)])
    np.testing.assert_allclose(whole @ whole.T, np.eye(len(whole)), atol=1e-9)
    assert (np.linalg.norm(candidates - candidates @ whole.T @ whole, axis=1) <= 0.1).all()


def test_a_direction_nearly_inside_the_basis_is_not_added():
    near, far = [np.sqrt(1 - 0.05**2), 0.05, 0], [0.6, 0, 0.8]
    np.testing.assert_allclose(extend_basis([[1, 0, 0]], [near, far], 0.1), [[0, 0, 1]], atol=1e-12)
