"""Names for the arrays that pass between the parts."""

import numpy as np
from numpy.typing import NDArray

Pixels = NDArray[np.uint8]  # [H, W] for one image, [N, H, W] for a batch
Floats = NDArray[np.float32]
Integers = NDArray[np.integer]
