"""Compares a backbone with transformers. As a script, it checks a model of your choice:

python tests/backbone_reference.py facebook/w2v-bert-2.0
"""

import sys

import jax
import numpy as np

from cljax.models.backbones import embed, encode, front_end
from cljax.weights.backbones import load_backbone

TOLERANCE = 1e-4


def relative_error(actual, expected):
    """The largest difference, as a share of the largest expected value."""
    expected = np.asarray(expected.detach() if hasattr(expected, "detach") else expected)
    assert actual.shape == expected.shape
    return float(np.abs(np.asarray(actual) - expected).max() / np.abs(expected).max())


def normal(seed, *shape):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def reference_model(name_or_dir):
    import transformers

    model, report = transformers.AutoModel.from_pretrained(name_or_dir, output_loading_info=True)
    assert set(report["missing_keys"]) <= {"masked_spec_embed"}
    return model.eval().requires_grad_(False)


def run_reference(torch, model, waveforms, tokens=None):
    """Runs the stock model, with `tokens` joined to each layer's input as ordinary frames."""
    inputs = torch.tensor(waveforms)
    if model.config.model_type == "wav2vec2-bert":
        import transformers

        extractor = transformers.SeamlessM4TFeatureExtractor(padding_value=1)
        inputs = torch.tensor(extractor(waveforms, sampling_rate=16_000)["input_features"])
    count = 0 if tokens is None else tokens.shape[2]
    seen = {"means": []}

    def join(_, args):
        if tokens is not None:
            return torch.cat([tokens[len(seen["means"])], args[0]], 1), *args[1:]

    def drop(_, args, output):
        hidden = (output[0] if isinstance(output, tuple) else output)[:, count:]
        seen["means"].append(hidden.mean(1))
        return (hidden, *output[1:]) if isinstance(output, tuple) else hidden

    def keep_features(_, args, output):
        seen["features"] = (output[0] if isinstance(output, tuple) else output).clone()

    hooks = [model.feature_projection.register_forward_hook(keep_features)]
    for layer in model.encoder.layers:
        hooks += [layer.register_forward_pre_hook(join), layer.register_forward_hook(drop)]
    hidden = model(inputs).last_hidden_state
    for hook in hooks:
        hook.remove()
    return seen["features"], hidden, torch.stack(seen["means"])


def parity_errors(torch, name_or_dir, *, batch, samples, token_count, dtype="float32"):
    """Relative errors from waveform to hidden states, without and with prompt tokens."""
    backbone, model = load_backbone(name_or_dir), reference_model(name_or_dir)
    config = backbone.config
    model.to(getattr(torch, dtype))
    waveforms = normal(0, batch, samples).astype(dtype)
    # RF-Prompt's tokens start with unit length.
    tokens = normal(1, config.layers, batch, token_count, config.width).astype(dtype)
    tokens /= np.linalg.norm(tokens, axis=-1, keepdims=True)
    direction = normal(2, batch, config.frames(samples), config.width).astype(dtype)

    @jax.jit
    def ours(weights, waveforms, tokens):
        features = front_end(config, weights, waveforms)
        hidden = embed(config, weights, features)
        prompted, pull_back, means = jax.vjp(
            lambda tokens: encode(config, weights, hidden, tokens=tokens)[:2], tokens, has_aux=True
        )
        return (
            features,
            encode(config, weights, hidden).hidden,
            prompted,
            means,
            *pull_back(direction),
        )

    features, plain, _ = run_reference(torch, model, waveforms)
    leaf = torch.tensor(tokens, requires_grad=True)
    _, prompted, means = run_reference(torch, model, waveforms, leaf)
    prompted.backward(torch.tensor(direction))
    names = ["front end", "hidden", "prompted hidden", "layer means", "prompt gradient"]
    expected = [features, plain, prompted, means, leaf.grad]
    with jax.enable_x64(dtype == "float64"):
        weights = jax.tree.map(lambda array: array.astype(dtype), backbone.weights)
        errors = map(relative_error, jax.device_get(ours(weights, waveforms, tokens)), expected)
    return dict(zip(names, errors, strict=True))


if __name__ == "__main__":
    import torch

    errors = parity_errors(torch, sys.argv[1], batch=1, samples=64_600, token_count=10)
    for name, error in errors.items():
        print(f"{name}: {error:.1e}")
    sys.exit(not all(error < TOLERANCE for error in errors.values()))
