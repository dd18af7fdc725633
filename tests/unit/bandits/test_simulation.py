"""Online simulation and replay."""

import pytest
from support.bandits import create_headline_columns, get_uniform_columns

from rollick import bandits


@pytest.mark.parametrize("context_size", [0, 3])
def test_linear_learners_have_less_regret_than_random(context_size):
    world = bandits.World.made_up(5, context_size, seed=2)
    random_regret = bandits.simulate(world, bandits.Random(), steps=2000).regret
    for learner in bandits.LinUCB(), bandits.Thompson():
        assert bandits.simulate(world, learner, steps=2000).regret < 0.4 * random_regret


def test_replay_pairs_each_visit_with_its_context():
    log = bandits.read_log(
        create_headline_columns(0),
        action="Headline",
        reward="Opened",
        rewarded="Y",
        user_columns=["Device"],
        assume_uniform=True,
    )
    assert bandits.simulate(bandits.World.from_log(log)).rate == pytest.approx(0.3, abs=0.05)


def test_replay_observes_only_logged_items():
    world = bandits.World.from_log(bandits.read_log(get_uniform_columns()))
    simulation = bandits.simulate(world, bandits.Random(), steps=3000)
    assert simulation.impressions == pytest.approx(1000, rel=0.1)
    assert simulation.regret is None
