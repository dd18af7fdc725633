"""Both random sources, against SciPy's distributions."""

import jax
import numpy as np
import pytest
import scipy.stats
from support.replay import create_random_source

from rollick.replay.random_source import JaxRandomSource, create_key


@pytest.fixture(params=["numpy", "jax"])
def random_source(request):
    return create_random_source() if request.param == "numpy" else JaxRandomSource(create_key(0))


@pytest.mark.parametrize(
    ("method", "distribution"),
    [("draw_normal", "norm"), ("draw_gumbel", "gumbel_r"), ("draw_uniform", "uniform")],
)
def test_draws_follow_their_distribution(random_source, method, distribution):
    samples = getattr(random_source, method)((2000,))
    assert scipy.stats.kstest(samples, distribution).pvalue > 0.001


def test_draw_integers_excludes_upper_bound(random_source):
    assert set(random_source.draw_integers(3, 6, (200,)).tolist()) == {3, 4, 5}


def test_draw_permutation_reorders_all_values(random_source):
    values = random_source.draw_permutation(np.arange(20)).tolist()
    assert values != sorted(values) == list(range(20))


def test_successive_draws_and_derived_streams_differ(random_source):
    sources = [random_source.derive_stream(0), random_source.derive_stream(1), random_source]
    samples = [source.draw_normal((2000,)) for source in sources for _ in range(2)]
    assert abs(np.corrcoef(samples) - np.eye(6)).max() < 0.1


def test_create_key_uses_all_64_bits_of_seed():
    assert jax.random.key_data(create_key(3 * 2**32 + 5)).tolist() == [3, 5]
