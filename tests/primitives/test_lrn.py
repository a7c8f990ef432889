"""Local response normalization."""

from functools import partial

import pytest

from tests.primitives.windows import agree, normalizing


@pytest.mark.parametrize(
    ("shape", "size", "channels_last"),
    [
        ((2, 12, 5), 5, False),
        ((2, 8, 3, 3), 4, True),
        ((2, 7, 2, 2), 40, False),
        ((3, 3, 3, 5), 5, True),
    ],
)
def test_lrn_across_channels_agrees_with_pytorch(device, functional, shape, size, channels_last):
    options = {"alpha": 0.5, "beta": 0.75 if size == 5 else 0.6, "k": 2.0}
    theirs = partial(functional.local_response_norm, size=size, **options)
    agree(device, shape, normalizing(size, **options), theirs, channels_last)


def test_lrn_within_a_channel_agrees_with_pytorch(device, functional):
    def theirs(x):
        return x * (1 + 0.5 * functional.avg_pool2d(x * x, 3, 1, 1)) ** -0.75

    agree(device, (2, 3, 6, 5), normalizing(3, alpha=0.5, mode="within_channel"), theirs)
