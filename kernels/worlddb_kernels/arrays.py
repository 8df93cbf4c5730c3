"""Names for the kinds of array that the kernels take and return."""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

Bytes: TypeAlias = NDArray[np.uint8]
Floats: TypeAlias = NDArray[np.float32]
Integers: TypeAlias = NDArray[np.int64]
Keys: TypeAlias = NDArray[np.uint64]
Ordinals: TypeAlias = NDArray[np.uint32]
# Stored vectors: float32 or float16.
Rows: TypeAlias = NDArray[np.floating]
