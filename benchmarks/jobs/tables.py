"""Tables, recommenders and the exact solvers."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

import rollick
from jobs import Job

ITEM_COUNT, ACTION_COUNT, SUCCESSOR_COUNT = 50, 4, 3
FEATURE_OPTIONS = ["--user-columns", "x*"]


def generate_clicks(rows: int) -> dict[str, np.ndarray]:
    rng = np.random.default_rng(0)
    x, item = rng.normal(size=(3, rows)).round(3), rng.integers(ITEM_COUNT, size=rows)
    click = rng.random(rows) < 0.05 + 0.1 * (x[0] * np.cos(item) > 0)
    columns = dict(user=np.arange(rows), item=item, click=1 * click, x1=x[0], x2=x[1], x3=x[2])
    return columns | dict(propensity=np.full(rows, 1 / ITEM_COUNT))


def generate_transitions(states: int) -> dict[str, np.ndarray]:
    """Generate a transition table. About 2% of the states have no rows, and so are terminal."""
    rng, rows = np.random.default_rng(0), np.arange(states * ACTION_COUNT * SUCCESSOR_COUNT)
    return dict(
        state=rows // (ACTION_COUNT * SUCCESSOR_COUNT),
        action=rows // SUCCESSOR_COUNT % ACTION_COUNT,
        next_state=rng.integers(states + states // 50, size=len(rows)),
        probability=np.resize([0.5, 0.25, 0.25], len(rows)),
        reward=-rng.integers(1, 10, len(rows)),
    )


def write_table(columns: dict[str, np.ndarray], name: str = "table.csv") -> str:
    import duckdb

    duckdb.connect().register("source", columns).sql(f"copy source to '{name}'")
    return name


def write_arff(rows: int) -> str:
    header, _, cells = Path(write_table(generate_clicks(rows))).read_text().partition("\n")
    declarations = "".join(f"@attribute {name} real\n" for name in header.split(","))
    Path("table.arff").write_text(f"@relation clicks\n{declarations}@data\n{cells}")
    return "table.arff"


def write_sqlite(rows: int) -> str:
    rollick.tables.write("table.db#clicks", generate_clicks(rows))
    return "table.db#clicks"


def create_read_preparer(
    write_source: Callable[[int], str],
) -> Callable[[int], Callable[[], object]]:
    def read_columns(source: str) -> object:
        table = rollick.tables.read(source, ["item"])
        return table.categories("item"), table.numbers("click", "x1", "x2", "x3")

    return lambda rows: partial(read_columns, write_source(rows))


def create_write_preparer(name: str) -> Callable[[int], Callable[[], object]]:
    return lambda rows: partial(rollick.tables.write, name, generate_clicks(rows))


def create_bandit_preparer(subcommand: str, *options: str) -> Callable[[int], list[str]]:
    return lambda rows: [
        "bandit",
        subcommand,
        write_table(generate_clicks(rows)),
        *FEATURE_OPTIONS,
        *options,
    ]


def prepare_recommend(users: int) -> list[str]:
    log = rollick.bandits.read_log(generate_clicks(10_000), user_columns=["x*"])
    rollick.bandits.fit(log).save("model.safetensors")
    return [
        "bandit",
        "recommend",
        "model.safetensors",
        "-k3",
        "--users",
        write_table(generate_clicks(users)),
    ]


def prepare_online_updates(visits: int) -> Callable[[], None]:
    recommender, log = (
        rollick.bandits.Recommender(ITEM_COUNT, context=3, seed=0),
        generate_clicks(visits),
    )

    def serve_visits() -> None:
        for *user, click in zip(log["x1"], log["x2"], log["x3"], log["click"], strict=True):
            recommender.update(user, {recommender.recommend(user).items[0]: click})

    return serve_visits


def prepare_add_items(items: int) -> Callable[[], object]:
    recommender = rollick.bandits.Recommender({"first": [0, 0, 0]}, context=3)
    new_items = dict(enumerate(np.random.default_rng(0).normal(size=(items, 3))))
    return lambda: (
        recommender.add_items(new_items),
        recommender.save("model"),
        rollick.bandits.load("model"),
    )


def create_mdp_preparer(subcommand: str, *options: str) -> Callable[[int], list[str]]:
    return lambda states: [
        "mdp",
        subcommand,
        write_table(generate_transitions(states)),
        "--out=out.csv",
        *options,
    ]


def prepare_from_arrays(states: int) -> Callable[[], object]:
    import scipy.sparse

    state, action, next_state, probability, reward = generate_transitions(states).values()
    transitions = scipy.sparse.csr_array(
        (probability, (state * ACTION_COUNT + action, next_state % states))
    )
    transitions.resize(states * ACTION_COUNT, states)
    create_mdp = partial(
        rollick.MDP.from_arrays, transitions, reward[::SUCCESSOR_COUNT].reshape(states, -1)
    )
    return lambda: create_mdp().solve(0.95).policy


def prepare_from_gymnasium(states: int) -> Callable[[], object]:
    import gymnasium as gym
    from gymnasium.envs.toy_text.frozen_lake import generate_random_map

    env = gym.make("FrozenLake-v1", desc=generate_random_map(round(states**0.5), 0.9, seed=0))
    create_mdp = partial(rollick.MDP.from_gymnasium, env)
    return lambda: create_mdp().solve(0.99)


JOBS = [
    Job(
        "rollick.tables.read, CSV",
        "rows",
        100_000,
        create_read_preparer(lambda rows: write_table(generate_clicks(rows))),
    ),
    Job(
        "rollick.tables.read, Parquet",
        "rows",
        100_000,
        create_read_preparer(lambda rows: write_table(generate_clicks(rows), "table.parquet")),
    ),
    Job("rollick.tables.read, ARFF", "rows", 20_000, create_read_preparer(write_arff)),
    Job("rollick.tables.read, SQLite", "rows", 20_000, create_read_preparer(write_sqlite)),
    Job("rollick.tables.write, CSV", "rows", 50_000, create_write_preparer("out.csv")),
    Job("rollick.tables.write, Parquet", "rows", 50_000, create_write_preparer("out.parquet")),
    Job("rollick.tables.write, SQLite", "rows", 50_000, create_write_preparer("out.db#clicks")),
    Job("rollick bandit fit", "rows", 100_000, create_bandit_preparer("fit")),
    Job(
        "rollick bandit fit --learner logistic",
        "rows",
        10_000,
        create_bandit_preparer("fit", "--learner=logistic"),
    ),
    Job(
        "rollick bandit evaluate --plot",
        "rows",
        100_000,
        create_bandit_preparer("evaluate", "--plot=rates.png"),
    ),
    Job("rollick bandit recommend", "users", 3000, prepare_recommend),
    Job(
        "rollick bandit simulate", "visits", 1000, lambda n: ["bandit", "simulate", f"--steps={n}"]
    ),
    Job("rollick bandit simulate LOG", "rows", 1000, create_bandit_preparer("simulate")),
    Job(
        "rollick bandit simulate --label",
        "rows",
        1000,
        create_bandit_preparer("simulate", "--label=item"),
    ),
    Job("rollick.bandits.Recommender.recommend, update", "visits", 1000, prepare_online_updates),
    Job("rollick.bandits.Recommender.add_items, save, load", "items", 10_000, prepare_add_items),
    Job(
        "rollick mdp solve --gamma 0.95",
        "states",
        10_000,
        create_mdp_preparer("solve", "--gamma=0.95"),
    ),
    Job("rollick mdp solve", "states", 3000, create_mdp_preparer("solve")),
    Job(
        "rollick mdp evaluate --horizon 100",
        "states",
        10_000,
        create_mdp_preparer("evaluate", "--horizon=100"),
    ),
    Job("rollick.MDP.from_arrays, solve, policy", "states", 10_000, prepare_from_arrays),
    Job("rollick.MDP.from_gymnasium, solve", "states", 1000, prepare_from_gymnasium),
]
