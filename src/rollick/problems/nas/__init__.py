"""Neural architecture search for tables and images, and black-box search over discrete choices."""

from rollick.problems.nas.black_box_search import Found, search
from rollick.problems.nas.lookup import Lookup
from rollick.problems.nas.network_design import Network, design
from rollick.problems.nas.plots import plot_trials

__all__ = ["Found", "Lookup", "Network", "design", "plot_trials", "search"]
