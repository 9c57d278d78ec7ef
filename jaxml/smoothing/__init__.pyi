from .bandwidth import select_bandwidth as select_bandwidth
from .cleveland import lowess as lowess
from .kernels import Kernel as Kernel
from .regression import local_regression as local_regression
from .smoother import smooth as smooth
