"""The parameters of the siting game, and its stochastic demand model."""

import dataclasses

import numpy as np
from scipy import ndimage, special

from rollick.errors import validate_number
from rollick.settings import Settings, setting

MAX_MAP_SIDE = 256
NOISE_CORRELATION_CELLS = 2
CELLS_PER_TOWN = 24
DENSITY_RANGE = 0.8, 1.6  # of demand, in plant capacities per 25 cells


def validate_map_shape(shape: tuple[int, ...]) -> None:
    """Raise `Error` unless `shape` has two axes of at most MAX_MAP_SIDE cells."""
    validate_number("The number of a map's axes", len(shape), 2, 2)
    for side in shape:
        validate_number("The side of a map", side, 1, MAX_MAP_SIDE, integer=True)


def shift_demand(demand: np.ndarray, offset: np.ndarray) -> np.ndarray:
    """Translate a [row, column] map by a fractional `offset` in cells, reflecting at the edges."""
    return ndimage.shift(demand, offset, order=1, mode="reflect")


def _sample_correlated_noise(shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    """Return a Gaussian random field with unit variance."""
    sigma, padding = NOISE_CORRELATION_CELLS, 2 * NOISE_CORRELATION_CELLS
    noise = ndimage.gaussian_filter(rng.standard_normal(np.add(shape, 2 * padding)), sigma)
    return 2 * np.pi**0.5 * sigma * noise[padding:-padding, padding:-padding]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Rules(Settings):
    """The costs and revenue of a plant in the game, and the dynamics of demand."""

    capacity: float = setting(25, 1e-6, 1e12)  # units that a plant serves per turn
    reach: float = setting(3, 0, 10)  # Euclidean service radius, in cells
    build_cost: float = setting(50, 0, 1e15)  # per plant
    running_cost: float = setting(25, 0, 1e15)  # per plant and turn
    margin: float = setting(5, 1e-9, 1e12)  # revenue per unit served
    penalty: float = setting(1, 0, 1e12)  # per unit unserved
    turns: int = setting(10, 1, 500, whole=True)
    growth: float = setting(0, -0.5, 0.5)  # mean growth rate of demand per turn
    shift: float = setting(0, 0, 3)  # standard deviation of the drift of demand per turn, in cells

    @property
    def unit_value(self) -> float:
        """The profit from serving one more unit."""
        return self.margin + self.penalty

    @property
    def is_deterministic(self) -> bool:
        """Whether demand is constant."""
        return not (self.growth or self.shift)

    def compute_plant_profit(self, gain_per_turn: np.ndarray, turn_count: int) -> np.ndarray:
        """Return the profit of a new plant that serves `gain_per_turn` additional units."""
        revenue = self.unit_value * (gain_per_turn * turn_count)
        return revenue - self.running_cost * turn_count - self.build_cost

    def sample_map(self, shape: tuple[int, int], rng: np.random.Generator) -> np.ndarray:
        """Draw demand from a mixture of Gaussian towns. It is integral if `capacity` is 25."""
        validate_map_shape(shape)
        cell_count = shape[0] * shape[1]
        town_count = max(1, rng.poisson(cell_count / CELLS_PER_TOWN))
        centers = rng.uniform(0, shape, (town_count, 2)) - 0.5
        radii = rng.uniform(0.6, 2, town_count)
        row_weights, column_weights = (
            special.softmax(-(((np.arange(side)[:, None] - coordinates) / radii) ** 2) / 2, 0)
            for side, coordinates in zip(shape, centers.T, strict=True)
        )
        population = row_weights * rng.lognormal(0, 0.6, town_count) @ column_weights.T
        mean_demand = population / population.sum() * cell_count * rng.uniform(*DENSITY_RANGE)
        return rng.poisson(mean_demand) * self.capacity / 25

    def sample_scenario(self, initial_demand: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Draw demand with shape [turn, row, column]. Growth is regional, and drift is global."""
        maps = [np.asarray(initial_demand, float)]
        for _ in range(self.turns - 1):
            demand = maps[-1]
            if self.growth:
                exponent = 1 + _sample_correlated_noise(demand.shape, rng)
                demand = demand * (1 + self.growth) ** exponent
            if self.shift:
                demand = shift_demand(demand, rng.normal(0, self.shift, 2))
            maps.append(demand)
        return np.array(maps)
