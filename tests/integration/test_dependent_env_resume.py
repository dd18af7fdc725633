from support.dependent_envs import RecordedDaysEnv

import rollick
from rollick.envs import factory


def test_run_with_several_dependent_instances_keeps_them_when_resumed(monkeypatch):
    with monkeypatch.context() as patch:  # as in 0.7.0, which had no probe
        patch.setattr(factory, "find_instance_dependence", lambda pool: None)
        rollick.train(RecordedDaysEnv, rollick.A2C(), steps=256, out="run")
    run = rollick.resume("run", RecordedDaysEnv, steps=512)
    assert run.steps == 512
    assert any("keeps its 16 instances" in note for note in run.notes)
