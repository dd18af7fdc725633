"""Allocates demand to the plants within reach, as a maximum flow problem."""

import functools
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from rollick.problems.siting.rules import Rules

NO_CELL = -1
FLOW_RESOLUTION = 10**9  # flow units per plant capacity, because the solver needs integers
MAX_BATCH_CELLS = 2**16  # summed over all maps in one flow problem


@functools.lru_cache(maxsize=8)
def compute_neighborhoods(shape: tuple[int, ...], reach: float) -> np.ndarray:
    """Return the cells within `reach` as [cell, neighbor], with NO_CELL for those off the map."""
    offsets = np.indices((2 * int(reach) + 1,) * 2).reshape(2, 1, -1) - int(reach)
    offsets = offsets[..., np.hypot(*offsets[:, 0]) <= reach + 1e-9]
    row, column = np.indices(shape).reshape(2, -1, 1) + offsets
    is_on_map = (row >= 0) & (row < shape[0]) & (column >= 0) & (column < shape[1])
    return np.where(is_on_map, row * shape[1] + column, NO_CELL)


class Allocation(NamedTuple):
    """A maximum flow. Its nodes are all plants, then all cells, then the source and the sink."""

    served: np.ndarray  # [batch, cell]
    output: np.ndarray  # [batch, plant]
    capacities: sparse.csr_array
    flows: sparse.csr_array

    def find_underserved_cells(self) -> np.ndarray:
        """Return a mask of the cells with a residual path to the sink, for a batch of one.

        More supply to such a cell increases the total served, possibly by rerouting.
        """
        reaches_sink = np.zeros(self.capacities.shape[0], bool)
        reversed_residual, sink = (self.capacities > self.flows).T, len(reaches_sink) - 1
        nodes = csgraph.breadth_first_order(reversed_residual, sink, return_predecessors=False)
        reaches_sink[nodes] = True
        return reaches_sink[self.output.size : -2]


def allocate_demand(rules: Rules, demand: np.ndarray, plants: np.ndarray) -> Allocation:
    """Maximize the demand served in each of a batch of independent maps.

    Args:
        rules: Supplies `capacity` and `reach`.
        demand: Shape [batch, row, column].
        plants: Cell indices with shape [batch, plant], padded with NO_CELL.
    """
    (batch_size, plant_count), cell_count = plants.shape, demand[0].size
    neighborhoods = compute_neighborhoods(demand.shape[1:], rules.reach)
    max_output = min(rules.capacity, neighborhoods.shape[1] * demand.max())
    flow_unit = (max_output or 1) / FLOW_RESOLUTION
    first_cell, source = plants.size, plants.size + demand.size
    sink = source + 1

    # Edges in CSR order: plant to cell, cell to sink, and source to plant.
    neighbors = neighborhoods[plants.ravel()]
    is_edge = neighbors != NO_CELL
    map_offsets = np.arange(batch_size).repeat(plant_count)[:, None] * cell_count
    served_nodes = (neighbors + first_cell + map_offsets)[is_edge]
    edge_capacities = np.concatenate(
        [
            np.full(len(served_nodes), FLOW_RESOLUTION + 1),
            np.minimum(np.rint(demand.ravel() / flow_unit), 2**31 - 1),
            FLOW_RESOLUTION * (plants.ravel() != NO_CELL),
        ]
    )
    edge_heads = np.concatenate([served_nodes, np.full(demand.size, sink), np.arange(first_cell)])
    out_degrees = np.concatenate([[0], is_edge.sum(1), np.ones(demand.size), [first_cell, 0]])
    csr_arrays = edge_capacities, edge_heads, out_degrees.cumsum()
    capacities = sparse.csr_array(tuple(x.astype(np.int32) for x in csr_arrays), (sink + 1,) * 2)

    flows = csgraph.maximum_flow(capacities, source, sink).flow
    terminal_edges = slice(flows.indptr[source], None)  # the rows of the source and the sink
    throughput = np.zeros(source)
    throughput[flows.indices[terminal_edges]] = abs(flows.data[terminal_edges]) * flow_unit
    return Allocation(
        served=throughput[first_cell:].reshape(batch_size, cell_count),
        output=throughput[:first_cell].reshape(batch_size, plant_count),
        capacities=capacities,
        flows=flows,
    )
