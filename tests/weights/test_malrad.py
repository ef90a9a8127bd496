import chex
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from cljax.errors import InputError
from cljax.models.malrad import MAlradSizes
from cljax.weights.malrad import from_torch_names, read_malrad


@pytest.fixture
def tensors(shared_data):
    return load_file(shared_data / "golden" / "malrad_weights.safetensors")


def test_prefix_and_foreign_tensors_make_no_difference(tensors, tmp_path):
    bare = {name.removeprefix("model."): tensor for name, tensor in tensors.items()}
    save_file({**bare, "loss.weight": np.ones(2)}, tmp_path / "bare")
    sizes, microphones, variables = read_malrad(tmp_path / "bare")
    assert (sizes, microphones) == (MAlradSizes(), 4)
    chex.assert_trees_all_equal(variables, from_torch_names(tensors))


def test_reads_a_pytorch_checkpoint_of_another_array(tmp_path):
    torch = pytest.importorskip("torch")
    from benchmarks.baselines.malrad import MAlrad

    state = MAlrad(microphones=7).state_dict(prefix="model.")
    torch.save({"epoch": 3, "state_dict": state}, tmp_path / "best.ckpt")
    _, microphones, variables = read_malrad(tmp_path / "best.ckpt")
    assert microphones == 7
    assert variables["params"]["beamformer"]["conv_out"]["kernel"].shape == (3, 3, 64, 14)


def tsb_state(torch, trained):
    """Four beamformers as the authors' TSB stores them, and a plain model for each trained one."""
    from benchmarks.baselines.malrad import MAlrad

    torch.manual_seed(0)
    shared, *others = (MAlrad(microphones=2).eval() for _ in range(1 + trained))
    state = shared.state_dict(prefix="_backbone.")
    for task, model in enumerate([*others, *[shared] * (4 - trained)]):
        state |= model.bm_weights.state_dict(prefix=f"beamformers.{task}.")
    for model in others:
        rest = {k: v for k, v in shared.state_dict().items() if not k.startswith("bm_weights")}
        model.load_state_dict(rest, strict=False)
    return state, others


@pytest.mark.parametrize(("trained", "task"), [(1, 0), (3, 2), (3, 1), (3, None)])
def test_a_tsb_checkpoint_gives_the_beamformers_trained_so_far(trained, task, tmp_path):
    torch = pytest.importorskip("torch")
    state, models = tsb_state(torch, trained)
    saved = state if task is None else {"state_dict": state, "hyper_parameters": {"task_idx": task}}
    torch.save(saved, tmp_path / "tsb.ckpt")
    _, microphones, variables = read_malrad(tmp_path / "tsb.ckpt")
    *earlier, last = (
        from_torch_names({name: x.numpy() for name, x in model.state_dict().items()})
        for model in models[: trained if task is None else task + 1]
    )
    finished = variables.pop("memory", {"beamformers": []})["beamformers"]
    assert microphones == 2
    chex.assert_trees_all_equal(variables, last)
    chex.assert_trees_all_equal(
        finished, [{kind: one[kind]["beamformer"] for kind in one} for one in earlier]
    )


def test_recorded_settings_that_no_tensor_shows_are_checked(tmp_path):
    torch = pytest.importorskip("torch")
    settings = {"task_idx": 9, "fs": 44_100, "hop_length": 256, "n_fft": 1024, "info": "tag"}
    torch.save({"state_dict": tsb_state(torch, 1)[0], "hyper_parameters": settings}, tmp_path / "x")
    with pytest.raises(InputError, match=r"beamformers\.4\..* is missing"):
        read_malrad(tmp_path / "x")
    settings["task_idx"] = 0
    torch.save({"state_dict": tsb_state(torch, 1)[0], "hyper_parameters": settings}, tmp_path / "x")
    with pytest.raises(InputError, match=r"fs is 44100, not 16000\s+- hop_length is 256, not 512"):
        read_malrad(tmp_path / "x")


def test_all_faults_are_named_at_once(tensors, tmp_path):
    del tensors["model.bn2.running_var"]
    tensors["model.fc.weight"] = np.zeros((3, 128), np.float32)
    tensors["model.conv1.bias"] = np.full(32, np.nan, np.float32)
    save_file(tensors, tmp_path / "broken")
    with pytest.raises(InputError, match="broken") as error:
        read_malrad(tmp_path / "broken")
    assert "bn2.running_var is missing" in str(error.value)
    assert "fc.weight has the shape (3, 128), not (2, 128)" in str(error.value)
    assert "conv1.bias is not finite" in str(error.value)


def test_another_model_is_refused(tmp_path):
    save_file({"encoder.weight": np.ones(3)}, tmp_path / "other")
    with pytest.raises(InputError, match=r"first tensor is encoder\.weight"):
        read_malrad(tmp_path / "other")
