"""Which pixel sizes a new model gets from its settings and its training pairs."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stainplex.staining.pixel_sizes import PixelSizes, check_upsampling
from stainplex.staining.settings import ModelSettings

GAN = {"recipe": "pix2pix"}
MPPS = st.floats(0.1, 16)


@pytest.mark.parametrize(
    ("keys", "pairs", "expected"),
    [
        ({}, [], (0.5, 1)),
        ({}, [(0.25, 0.325)], (0.5, 1)),
        ({}, [(0.504, 1.02)], (0.5, 1)),
        ({}, [(0.65, 0.65)], (0.5, 1)),
        ({}, [(1, 1)], (1, 1)),
        ({}, [(1.3, 1.3)], (1.3, 1.3)),
        ({}, [(0.25, 0.5), (1.3, 0.65)], (1.3, 1.3)),
        ({}, [(0.25, 1.3)], (0.65, 1.3)),
        ({}, [(0.5, 4)], (0.5, 4)),
        ({"input_mpp": 0.25}, [(0.25, 1)], (0.25, 1)),
        ({"input_mpp": 0.65}, [(1.3, 1.3)], (0.65, 1.3)),
        ({"output_mpp": 0.5}, [(0.25, 0.5)], (0.5, 0.5)),
        ({"output_mpp": 2.6}, [(1.3, 1.3)], (1.3, 2.6)),
        ({"input_mpp": 0.5, "output_mpp": 1}, [(1.3, 1.3)], (0.5, 1)),
        (GAN, [(0.504, 1)], (0.25, 1)),
        (GAN, [(0.65, 1)], (1, 1)),
        (GAN, [(1.3, 1.3)], (1.3, 1.3)),
    ],
)
def test_unset_sizes_become_coarser_where_the_pairs_are(keys, pairs, expected):
    assert ModelSettings(**keys).pixel_sizes(PixelSizes(*pair) for pair in pairs) == expected


@settings(derandomize=True, deadline=None, database=None)
@given(st.sampled_from([{}, GAN]), st.lists(st.builds(PixelSizes, MPPS, MPPS), max_size=3))
def test_a_model_with_no_settings_suits_its_network_and_every_training_pair(keys, pairs):
    model = ModelSettings(**keys)
    sizes = model.pixel_sizes(pairs)
    assert sizes.output_mpp / sizes.input_mpp in model.chosen_recipe.downscales
    for pair in pairs:
        check_upsampling("pair", pair.input_mpp, sizes.input_mpp)
