"""Rendering a run's figures takes as long as training it, and few tests look at them.

So a run builds every figure, but saves a blank in its place unless it is asked to render it.
"""

import functools
import os
from contextlib import contextmanager
from unittest import mock

from PIL import Image

#: In the environment, so that it reaches the processes of `forks`.
_SWITCH = "UDLENS_TEST_FIGURES"


@contextmanager
def rendered(really):
    before, os.environ[_SWITCH] = os.environ.get(_SWITCH, ""), "" if really else "blank"
    try:
        yield
    finally:
        os.environ[_SWITCH] = before


def _save_a_blank(file, **_):
    Image.new("RGB", (8, 8), "white").save(file, "png")


def install():
    from callbacks.outputs import Outputs

    usual = Outputs.figure

    @functools.wraps(usual)
    def figure(self, name, figure):
        save = _save_a_blank if os.environ.get(_SWITCH) else figure.savefig
        with mock.patch.object(figure, "savefig", save):
            usual(self, name, figure)

    Outputs.figure = figure
