"""What a preset makes of its options, without training."""

from cljax import api
from cljax.presets.options import PRESETS
from cljax.screen import Screen


def set_up(preset, **options):
    return api.place(PRESETS[preset](**options), Screen(quiet=True)).experiment.setup


def prepared(setup):
    """The problem, with its audio decoded."""
    return setup.problem(setup.system.prepare(setup.corpus)[0])
