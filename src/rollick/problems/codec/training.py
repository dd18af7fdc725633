"""Training the QP agent with DQN, as a contextual bandit: one block per episode, `gamma=0`."""

import functools
import math
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from gymnasium import spaces
from PIL import Image

from rollick.agents.dqn import DQN
from rollick.distributed.cluster import ClusterConfig
from rollick.distributed.jobs import create_executor
from rollick.envs.batched import SingleStepEnv
from rollick.errors import Error, validate_number
from rollick.files import to_path
from rollick.problems.codec.block_features import OBS_HIGH, OBS_LOW, create_observations
from rollick.problems.codec.coder import Coder
from rollick.problems.codec.images import list_images, read_image
from rollick.problems.codec.parallel import map_in_threads
from rollick.problems.codec.qp_selection import QP_VALUES
from rollick.problems.codec.rate_distortion import RateDistortionTable, measure_random_crop
from rollick.problems.codec.task import Task
from rollick.storage.run_directory import validate_unused_directory
from rollick.training import api
from rollick.training.results import Progress, Run

DEFAULT_CROP_COUNT = 1500
DEFAULT_STEP_COUNT = 600_000
MAX_CROPS_PER_IMAGE = 20
MEASUREMENT_TIMEOUT_SECONDS = 1200
ENV_COUNT = 256
# The Lagrange multiplier, in bits of a block per unit of task loss, at qualities 0 and 100.
MIN_LOSS_WEIGHT, MAX_LOSS_WEIGHT = 2e2, 4e5
AGENT = DQN(gamma=0, width=64, updates_per_step=0.1, batch_size=256, priorities=0, epsilon=0.5)


class BlockEnv(SingleStepEnv):
    """Each episode selects the QP of one random block, at a random quality."""

    def __init__(self, table: RateDistortionTable):
        super().__init__(spaces.Box(OBS_LOW, OBS_HIGH), spaces.Discrete(len(QP_VALUES)), ENV_COUNT)
        self.table = table

    def draw_observations(self) -> np.ndarray:
        """Draw a block and a quality for each environment."""
        self.block_indices = self.np_random.integers(len(self.table.bits), size=ENV_COUNT)
        qualities = self.np_random.uniform(0, 100, ENV_COUNT)
        return create_observations(self.table.features[self.block_indices], qualities)

    def compute_rewards(self, actions: np.ndarray) -> np.ndarray:
        """Return the log ratio of the block's lowest rate-distortion cost to the action's cost.

        Costs vary a thousandfold between blocks. The ratio keeps detailed blocks from dominating.
        """
        qualities = self.obs[:, -1:]
        loss_weights = MIN_LOSS_WEIGHT * (MAX_LOSS_WEIGHT / MIN_LOSS_WEIGHT) ** (qualities / 100)
        bits, losses = self.table.bits[self.block_indices], self.table.loss[self.block_indices]
        costs = bits + loss_weights * losses
        return np.log(costs.min(1) / costs[np.arange(ENV_COUNT), actions])


def train(
    folder: str | os.PathLike[str],
    task: Task,
    *,
    crops: int = DEFAULT_CROP_COUNT,
    steps: int = DEFAULT_STEP_COUNT,
    seed: int = 0,
    out: str | os.PathLike[str] | None = None,
    workers: int | None = None,
    cluster: str | None = None,
    on_photo: Callable[[Error | None], object] | None = None,
    on_progress: Callable[[Progress], object] | None = None,
) -> Run:
    """Train an agent that selects QPs for a task.

    Args:
        folder: A directory of images. They need no labels.
        task: The vision model.
        crops: The number of random crops to measure. Measuring stops after 20 minutes.
        steps: The number of environment steps, each of which is one block.
        seed: Seeds the crops and the training.
        out: The run directory.
        workers: The number of Ray workers that measure the images.
        cluster: The address of their Ray cluster.
        on_photo: Called after each image, with the `Error` if it was skipped, or else None.
        on_progress: As for `rollick.train`.

    Returns:
        The run. Pass its `policy` to `Coder` as the `method`.

    Raises:
        Error: If an argument is invalid, `out` is in use, or no image can be read.
    """
    for name, value, minimum in ("crops", crops, 1), ("steps", steps, 1), ("seed", seed, 0):
        validate_number(name, value, minimum, integer=True)
    if out is not None:
        validate_unused_directory(to_path(out))
    paths, cluster_config = list_images(folder), ClusterConfig.from_arguments(workers, cluster)
    tables, last_error = [], None
    for result in _measure_images(task, paths, crops, seed, cluster_config):
        if isinstance(result, Error):
            last_error = result
        else:
            tables.append(result)
        if on_photo:
            on_photo(result if isinstance(result, Error) else None)
    if not tables:
        raise Error(f"No image in {folder} could be used. {last_error}")
    env = BlockEnv(RateDistortionTable.from_tables(tables))
    return api.train(env, AGENT, steps=steps, seed=seed, out=out, on_progress=on_progress)


def _measure_images(
    task: Task, paths: list[Path], crop_count: int, seed: int, cluster_config: ClusterConfig | None
) -> Iterator[RateDistortionTable | Error]:
    """Yield a table or an error for each image, in random order, until the timeout."""
    deadline = time.monotonic() + MEASUREMENT_TIMEOUT_SECONDS
    crops_per_image = min(math.ceil(crop_count / len(paths)), MAX_CROPS_PER_IMAGE)
    image_indices = np.random.default_rng(seed).permutation(len(paths))[:crop_count].tolist()
    measure_crops = functools.partial(_measure_crops, Coder(task, "uniform"), crops_per_image)
    with create_executor(measure_crops, cluster_config) as submit:

        def measure_image(index: int) -> RateDistortionTable:
            # The copy is a plain `Image`, which a worker can unpickle.
            image = read_image(paths[index]).image.copy()
            rng = np.random.default_rng([seed, index])
            return submit(image, rng, deadline - time.monotonic()).result()

        thread_count = cluster_config.worker_count if cluster_config else None
        for result in map_in_threads(measure_image, image_indices, thread_count):
            yield result
            if time.monotonic() > deadline:
                return


def _measure_crops(
    coder: Coder, crop_count: int, image: Image.Image, rng: np.random.Generator, timeout: float
) -> RateDistortionTable:
    deadline = time.monotonic() + timeout
    tables = [measure_random_crop(coder, image, rng)]
    while len(tables) < crop_count and time.monotonic() < deadline:
        tables.append(measure_random_crop(coder, image, rng))
    return RateDistortionTable.from_tables(tables)
