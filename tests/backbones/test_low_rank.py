import jax
import numpy as np
import pytest
from backbone_reference import normal, relative_error
from jax.test_util import check_grads
from tiny_backbones import tiny_config
from tiny_rami import cheap_head, tiny_options  # noqa: F401
from toy_speech import ToyDetector, toy_speech

import cljax
from cljax.cli import main
from cljax.models.backbones import encode, random_backbone
from cljax.train.problem import Network

HIDDEN = normal(0, 2, 7, 16)
UPDATES = {
    name: {"down": normal(seed, 2, 16, 3) / 4, "up": normal(seed + 1, 2, 3, 16) / 4}
    for seed, name in ((1, "query"), (3, "value"))
}


@pytest.mark.parametrize("family", ["wav2vec2", "wavlm", "w2v-bert"])
@pytest.mark.slow
def test_updates_act_as_if_added_to_the_kernels(family):
    backbone = random_backbone(tiny_config(family), jax.random.key(0))

    @jax.jit
    def hidden(updates, weights=backbone.weights):
        return encode(backbone.config, weights, HIDDEN, updates=updates).hidden

    merged = jax.tree.map(np.array, backbone.weights)
    for name, update in UPDATES.items():
        merged["layers"]["attention"][name]["kernel"] += (update["down"] @ update["up"]).mT
    assert relative_error(hidden(UPDATES), hidden(None, merged)) < 1e-5
    assert relative_error(hidden(UPDATES), hidden(None)) > 1e-2
    if family == "wav2vec2":
        check_grads(hidden, (UPDATES,), 1, ["rev"], eps=1e-3, rtol=2e-2)


def test_an_untrained_model_is_the_frozen_one():
    system = toy_speech().system
    adapted = Network(ToyDetector(system.backbone.config, lora=2), system.network.constants)
    logits = []
    for network, name in ((system.network, "encoded"), (adapted, "embedded")):
        state = network.initialise(0, system.blank().row((name,)))
        logits.append(network(state, system.blank().read([0, 1], (name,)), None)[0].logits)
    np.testing.assert_allclose(*logits, atol=1e-5)


@pytest.mark.slow
@pytest.mark.usefixtures("cheap_head")
def test_updates_train_as_lanes_under_general_methods(tmp_path, capsys):
    command = ["rami", *tiny_options(), "--out", str(tmp_path), "--lanes", "2"]
    main([*command, "--lora", "2", "--method", "ewc,gpm(bases=inputs)"])
    run = cljax.load_run(tmp_path)

    def learned(*training):
        return run.state(*training).params["lora"]["value"]["up"]

    assert learned("ewc", "1", 0).any()
    assert not np.array_equal(learned("ewc", "1-2", 0), learned("ewc", "1", 0))
    assert not np.array_equal(learned("ewc", "1-2", 0), learned("ewc", "1-2", 1))
    np.testing.assert_array_equal(learned("gpm(bases=inputs)", "1-2", 0), learned("ewc", "1", 0))

    with pytest.raises(SystemExit, match="2"):
        main([*command, "--method", "ewc"])
    assert "lora was 2" in capsys.readouterr().err
