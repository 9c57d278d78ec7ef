from .inputs import Inputs as Inputs
from .inputs import Receipt as Receipt
from .smoothing_files import smooth_array as smooth_array
from .smoothing_files import smooth_files as smooth_files
