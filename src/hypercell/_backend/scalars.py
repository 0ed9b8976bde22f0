"""Single-precision numbers. A plain one would widen a kernel's arithmetic to float64."""

import numpy as np

TINY, HALF, ONE, TWO = np.array([1e-30, 0.5, 1, 2], np.float32)
