import pytest

import rollick
from rollick.games import AlphaZero


@pytest.mark.parametrize(
    "setting", [{300: 0.1, 100: 0.5}, "100:0.5,3e2:.1", {"100": 0.5, "300": 0.1}]
)
def test_schedule_is_linear_between_points_and_constant_outside(setting):
    schedule = rollick.PPO(clip=setting).clip
    values = [schedule.compute_value(step) for step in (0, 100, 150, 300, 10**9)]
    assert values == pytest.approx([0.5, 0.5, 0.4, 0.1, 0.1])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"clip": {}}, "number of points in clip"),
        ({"clip": {0: 0.2, 0.5: 0.1}}, "not fractions of the budget"),
        ({"clip": "0:0.2,0:0.1"}, "distinct integers"),
        ({"clip": {-1: 0.2}}, "step in the schedule of clip"),
        ({"clip": "0:x"}, "clip at step 0 must be a finite number"),
        ({"gamma": {1000: 2}}, "gamma at step 1,000 must be a finite number from 0 to 1"),
        ({"clip": lambda remaining: remaining}, "clip cannot be a function"),
        ({"width": {0: 8}}, "width must be an integer"),
    ],
)
def test_invalid_schedule_raises_error(settings, message):
    with pytest.raises(rollick.Error, match=message):
        rollick.PPO(**settings)


def test_settings_that_no_run_applies_reject_a_schedule():
    with pytest.raises(rollick.Error, match="must be a finite number"):
        AlphaZero(learning_rate={0: 0.1})
