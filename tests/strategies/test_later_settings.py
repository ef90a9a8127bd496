import chex
import pytest
from toy import SCHEDULE, learn_in_turn
from toy_speech import toy_speech

from cljax.strategies.rfprompt import RFPrompt
from cljax.train.methods import parse_methods

CHANGED = (
    "rfprompt(real_weight=9,orth_weight=9,real_layers=1,orth_layers=1,hold_real_by=distillation,"
    "distil_reals_only=true,distil_without_dropout=true,routing=uniform,temperature=3,"
    "inherit=false,parent_fakes=1)"
)


@pytest.mark.slow
def test_variants_that_share_a_first_task_would_train_it_alike():
    changed, other = parse_methods(
        f"{CHANGED},rfprompt(dropout=0,inherit=false)", RFPrompt.needs, SCHEDULE, {}
    )
    assert (changed.first.key, other.first.key) == ("rfprompt", "rfprompt(dropout=0)")
    assert all(f"{name}=" in CHANGED for name in RFPrompt.later_settings)
    ends = [
        next(learn_in_turn(method.strategy, 1, benchmark=toy_speech()))[1]
        for method in (changed, changed.first)
    ]
    chex.assert_trees_all_close(*ends, atol=1e-5)
