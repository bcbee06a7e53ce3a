# The public names. `__init__.py` reads this list, and editors and type checkers see it too.
from . import datasets as datasets
from . import layout as layout
from . import lllvm as lllvm
from . import metrics as metrics
from . import plot as plot
from ._geometry.search import nearest_neighbors as nearest_neighbors
from ._lpae.estimator import LPAE as LPAE
from ._lpae.settings import Settings as Settings
from ._math.constraints import Constraint as Constraint
from ._math.constraints import lagrange_multipliers as lagrange_multipliers
from ._math.constraints import lagrangian as lagrangian
from ._math.distances import pairwise_distances as pairwise_distances
from ._math.graphs import cknn_graph as cknn_graph
from ._math.graphs import knn_graph as knn_graph
from ._math.graphs import spanning_tree_graph as spanning_tree_graph
from ._math.losses import local_distance_loss as local_distance_loss
from ._math.losses import masked_distance_loss as masked_distance_loss
from ._math.losses import sne_loss as sne_loss
from ._models.autoencoder import AutoEncoder as AutoEncoder
from ._models.networks import MLP as MLP
from ._models.networks import ConvDecoder as ConvDecoder
from ._models.networks import ConvEncoder as ConvEncoder
from ._models.priors.base import Prior as Prior
from ._models.priors.hierarchical import HierarchicalPrior as HierarchicalPrior
from ._models.priors.normal import NormalPrior as NormalPrior
from ._models.priors.realnvp import RealNVPPrior as RealNVPPrior
from ._models.priors.vamp import VampPrior as VampPrior
from ._storage.loading import load as load
from ._support.devices import describe_devices as describe_devices
from ._support.errors import FitWarning as FitWarning
from ._training.parallel import data_parallel as data_parallel
from ._training.state import TrainInfo as TrainInfo
from ._training.state import TrainState as TrainState
from ._training.trainer import make_trainer as make_trainer
from .lllvm._estimator import LLLVM as LLLVM

__version__: str
