"""Names for the kinds of array that pass between the layers."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Indices = NDArray[np.intp]
Pointers = NDArray[np.uint16]
