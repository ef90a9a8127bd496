import chex
import jax.numpy as jnp
import numpy as np
import pytest

from cljax.errors import InputError
from cljax.runs.checkpoint import CHECKSUMS_FILE, load_tree, quieten_orbax, save_tree

RNG = np.random.default_rng(0)
TREE = {
    "params": {"dense": {"kernel": RNG.random((40, 50), np.float32)}, "step": np.int32(3)},
    "memory": {"bases": [RNG.random((30, 4)).astype(jnp.bfloat16).T, np.array([True, False])]},
    "running": {},
}


@pytest.fixture
def state(tmp_path):
    quieten_orbax()
    save_tree(tmp_path / "state", TREE)
    return tmp_path / "state"


def test_a_checkpoint_is_read_whole_or_in_part(state):
    chex.assert_trees_all_equal(load_tree(state), TREE)
    part = load_tree(state, ["memory", "running", "absent"])
    chex.assert_trees_all_equal(part, {"memory": TREE["memory"], "running": {}})


def test_no_flipped_bit_loads_as_other_weights(state):
    rng, mismatches = np.random.default_rng(1), 0
    files = sorted(path for path in state.rglob("*") if path.is_file() and path.stat().st_size)
    largest = max(files, key=lambda path: path.stat().st_size)
    for path in [*files, *files, *[largest] * 10]:
        content = path.read_bytes()
        flipped = bytearray(content)
        flipped[rng.integers(len(content))] ^= 1 << int(rng.integers(8))
        path.write_bytes(flipped)
        try:
            chex.assert_trees_all_equal(load_tree(state), TREE)
        except InputError as error:
            mismatches += "checksum does not match" in str(error)
        path.write_bytes(content)
    assert mismatches >= 5


def test_a_renamed_parameter_is_noticed_in_a_part(state):
    index = state / "state" / "_METADATA"
    index.write_text(index.read_text().replace('"params"', '"qarams"'))
    with pytest.raises(InputError, match="Cannot read the checkpoint"):
        load_tree(state, ["params"])


def test_a_checkpoint_without_checksums_still_opens(state):
    (state / CHECKSUMS_FILE).unlink()
    chex.assert_trees_all_equal(load_tree(state), TREE)
