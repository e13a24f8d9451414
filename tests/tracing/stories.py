"""Makes a test of a story, which is played with and without the decorator.

One marked `cached` must also need no fallback.
"""

import functools
from collections import namedtuple

import numpy as np

Pair = namedtuple("Pair", "a b")
X = np.arange(1.0, 5.0)
X.flags.writeable = False


def story(strict):
    def as_test(steps):
        def test(play, module):
            takes_module = steps.__code__.co_argcount == 2
            play(functools.partial(steps, module=module) if takes_module else steps, strict=strict)

        return test

    return as_test


cached, uncached = story(strict=True), story(strict=False)
