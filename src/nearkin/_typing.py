"""Type aliases. This module imports nothing of nearkin, so that every layer may use it."""

import numpy as np

Array = np.ndarray
