"""The greedy baseline policy of the siting game."""

import numpy as np

from rollick.problems.siting.allocation import MAX_BATCH_CELLS
from rollick.problems.siting.game import SitingGame


def select_greedy_action(game: SitingGame) -> int:
    """Build the plant with the largest gain if it is profitable over the remaining turns.

    Ties go to the cell with the most unserved demand within reach.
    """
    gains = game.reachable_unserved.clip(max=game.rules.capacity)  # lower bounds
    tolerance = 1e-4 * gains.max()
    if gains.max() < min(game.rules.capacity, game.unserved.sum()) - tolerance:
        # Compute exact gains only where the upper bound exceeds the best gain so far.
        _, upper_bounds = game.gain_bounds
        candidates = np.flatnonzero(upper_bounds > gains.max() + tolerance)
        candidates = candidates[np.argsort(-game.reachable_unserved[candidates], kind="stable")]
        batch_count = 1 + len(candidates) * game.cell_count // MAX_BATCH_CELLS
        for batch in np.array_split(candidates, batch_count):
            if len(cells := batch[upper_bounds[batch] > gains.max() + tolerance]):
                gains[cells] = game.compute_gains(cells)
    is_best = gains >= gains.max() - tolerance
    cell = int(np.where(is_best, game.reachable_unserved, -np.inf).argmax())
    is_profitable = game.rules.compute_plant_profit(gains[cell], game.turns_left) > 0
    return cell if is_profitable else game.wait_action
