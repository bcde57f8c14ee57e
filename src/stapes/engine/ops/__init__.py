"""The ops that models are written in. Calling one checks its shapes and records it.

specification.py and search_specification.py say exactly what each op computes. The checks here are
what lets the native kernels trust their buffers.
"""

from stapes.engine.ops.attention import TABLE_ALIGNMENT, Memories, RelativePositions
from stapes.engine.ops.causal import Causal, CausalOps
from stapes.engine.ops.convolution import ConvolutionOps, Filters
from stapes.engine.ops.dense import Linear, Norm
from stapes.engine.ops.features import FeatureOps
from stapes.engine.ops.history import History, HistoryOps, Ngrams, Past
from stapes.engine.ops.lanes import MAX_LANES, LaneMixer, LaneOps, Monarch
from stapes.engine.ops.recorder import ACTIVATIONS, Activation
from stapes.engine.ops.search import SearchOps
from stapes.engine.ops.streams import Distances, Ring, StreamOps

__all__ = [
    "ACTIVATIONS",
    "MAX_LANES",
    "TABLE_ALIGNMENT",
    "Activation",
    "Causal",
    "Distances",
    "Filters",
    "History",
    "LaneMixer",
    "Linear",
    "Memories",
    "Monarch",
    "Ngrams",
    "Norm",
    "Ops",
    "Past",
    "RelativePositions",
    "Ring",
]


class Ops(LaneOps, ConvolutionOps, HistoryOps, CausalOps, StreamOps, FeatureOps, SearchOps):
    """Records one stage."""
