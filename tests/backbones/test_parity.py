import jax
import numpy as np
import pytest
from backbone_reference import (
    TOLERANCE,
    normal,
    parity_errors,
    reference_model,
    relative_error,
    run_reference,
)
from tiny_backbones import TINY_SETTINGS, write_tiny_backbone

from cljax.models.backbones import BackboneConfig, embed, encode, positional_kernel
from cljax.models.backbones.attention import bucketed_bias
from cljax.models.backbones.front import log_mel_pairs
from cljax.models.backbones.frozen import normalise
from cljax.weights.backbones import load_backbone, load_config


@pytest.fixture(scope="module")
def torch():
    return pytest.importorskip("torch")


@pytest.fixture(scope="module")
def transformers(torch):
    import transformers

    return transformers


@pytest.mark.parametrize("family", TINY_SETTINGS)
def test_tiny_model_matches_transformers(torch, tmp_path, family):
    folder = write_tiny_backbone(tmp_path, family, layer_norm_eps=1e-3)
    errors = parity_errors(torch, folder, batch=2, samples=4_900, token_count=3)
    assert all(error < TOLERANCE for error in errors.values()), errors


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_pretrained_wav2vec2_matches_transformers(torch, dtype):
    name = "facebook/wav2vec2-base-960h"
    errors = parity_errors(torch, name, batch=1, samples=16_000, token_count=10, dtype=dtype)
    print(errors)
    if dtype == "float32":
        # This gradient amplifies rounding: PyTorch's own is 6e-4 away from its float64 value.
        assert errors.pop("prompt gradient") < 3e-3
    assert all(error < TOLERANCE for error in errors.values()), errors


def test_embedding_gradient_and_kernel_match(torch, tmp_path):
    folder = write_tiny_backbone(tmp_path, "wav2vec2", num_conv_pos_embeddings=32)
    backbone, encoder = load_backbone(folder), reference_model(folder).encoder
    features, direction = normal(0, 2, 21, 16), normal(1, 2, 21, 16)
    leaf = torch.tensor(features, requires_grad=True)
    encoder.layer_norm(leaf + encoder.pos_conv_embed(leaf)).backward(torch.tensor(direction))
    gradient = jax.grad(lambda x: (embed(backbone.config, backbone.weights, x) * direction).sum())
    assert relative_error(jax.jit(gradient)(features), leaf.grad) < TOLERANCE
    kernel = encoder.pos_conv_embed.conv.weight
    assert relative_error(positional_kernel(backbone.weights), kernel) < 1e-6


def test_published_wavlm_has_its_norm_before_the_layers(torch, tmp_path):
    folder = write_tiny_backbone(tmp_path, "wavlm-large")
    backbone, model = load_backbone(folder), reference_model(folder)
    model.encoder.dropout, model.encoder.layer_norm = model.encoder.layer_norm, torch.nn.Identity()
    features, expected, _ = run_reference(torch, model, normal(0, 2, 4_000))

    @jax.jit
    def published(weights):
        hidden = embed(backbone.config, weights, features.numpy())
        hidden = normalise(weights["norm"], hidden, backbone.config.norm_epsilon)
        return encode(backbone.config, weights, hidden, final_norm=False).hidden

    assert relative_error(published(backbone.weights), expected) < TOLERANCE


@pytest.mark.parametrize("family", ["wav2vec2", "wavlm", "wav2vec2-bert"])
def test_settings_left_out_take_the_defaults_of_transformers(transformers, family):
    complete = transformers.AutoConfig.for_model(family).to_dict()
    read = BackboneConfig.from_transformers
    assert read({"model_type": family}) == read(complete)


def test_distance_buckets_match_at_full_size(torch, transformers):
    attention = transformers.models.wavlm.modeling_wavlm.WavLMAttention(1, 1)
    table = attention.rel_attn_embed.weight.detach().numpy()
    expected = attention.compute_bias(900, 900).detach()[:, 10:]
    np.testing.assert_array_equal(bucketed_bias(BackboneConfig(), table, 890, 900), expected)


@pytest.mark.parametrize("padding", [1, -2.5])
def test_an_odd_frame_is_padded_as_the_checkpoints_extractor_does(transformers, padding, tmp_path):
    folder = write_tiny_backbone(tmp_path, "w2v-bert")
    assert load_config(folder).padding_value == 1
    extractor = transformers.SeamlessM4TFeatureExtractor(padding_value=padding)
    extractor.save_pretrained(folder)
    waveform = normal(0, 400 + 6 * 160)
    expected = extractor(waveform, sampling_rate=16_000)["input_features"][0]
    features = jax.jit(log_mel_pairs)(waveform, load_config(folder).padding_value)
    assert (expected[-1, 80:] == padding).all() and relative_error(features, expected) < TOLERANCE


def test_log_mel_features_match_on_a_clip_with_silence(transformers):
    waveform = np.convolve(normal(0, 64_600), np.ones(4, np.float32), "same")
    waveform[:8_000] = 0
    extractor = transformers.SeamlessM4TFeatureExtractor()
    expected = extractor(waveform, sampling_rate=16_000)["input_features"][0]
    features = jax.jit(log_mel_pairs)
    assert expected.shape == (201, 160)
    assert relative_error(features(waveform), expected) < TOLERANCE
    assert not features(np.zeros_like(waveform)).any()
