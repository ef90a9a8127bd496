import numpy as np
import pytest

from cljax.models.output import bonafide_score


def test_axes_are_checked_while_the_tests_run():
    with pytest.raises(TypeError, match="logits"):
        bonafide_score(np.zeros((2, 3)))
