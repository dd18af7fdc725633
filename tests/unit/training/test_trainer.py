import dataclasses

import rollick
from rollick.training import seed_batches


def test_seeds_of_a_batch_alternate_their_fitting_iterations(monkeypatch):
    monkeypatch.setattr(seed_batches, "compute_batch_layout", lambda *_: (2, 1))
    reported_seeds = []
    rollick.train_seeds(
        "compiled/CartPole",
        rollick.FQI(iterations=3, width=8),
        seeds=2,
        steps=256,
        on_progress=lambda progress: reported_seeds.append(progress.seed),
    )
    assert reported_seeds[-6:] == [0, 1, 0, 1, 0, 1]


def test_unhashable_agent_trains_if_it_compiles_no_update():
    @dataclasses.dataclass(frozen=True, kw_only=True)
    class CountingAgent(rollick.A2C):
        counts: dict = dataclasses.field(default_factory=lambda: {"learn": 0})

        def learn(self, model, state, rollouts):
            self.counts["learn"] += 1
            return state.observe(model, rollouts), {}

    run = rollick.train("CartPole-v1", CountingAgent(), steps=256)
    assert run.agent.counts["learn"] == 3  # one precompilation and two rollouts
