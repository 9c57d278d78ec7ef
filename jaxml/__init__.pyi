from . import hand_derived as hand_derived
from . import io as io
from . import losses as losses
from . import plots as plots
from . import quasar as quasar
from ._core.checks import FitError as FitError
from ._core.links import Link as Link
from ._core.status import Status as Status
from .derivatives.checking import check_derivatives as check_derivatives
from .features import polynomial_features as polynomial_features
from .io.inputs import read_spectra as read_spectra
from .io.spectra import Spectra as Spectra
from .models.functional import fit_functional as fit_functional
from .models.gda import fit_gda as fit_gda
from .models.glm import Family as Family
from .models.glm import fit_glm as fit_glm
from .optimize import minimize as minimize
from .smoothing import Kernel as Kernel
from .smoothing import local_regression as local_regression
from .smoothing import lowess as lowess
from .smoothing import select_bandwidth as select_bandwidth
from .smoothing import smooth as smooth
from .smoothing.weighting import balanced_weights as balanced_weights

__version__: str
