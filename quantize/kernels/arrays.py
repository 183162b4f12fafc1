"""Array annotations for kernels. `runtime` compiles for them and checks each call by them."""

from typing import Annotated

import numpy as np
from numpy.typing import NDArray

# The metadata is the dtype and the number of dimensions. Arrays are always C-contiguous.
Bytes = Annotated[NDArray[np.uint8], np.dtype(np.uint8), 1]
ReadOnlyBytes = Annotated[NDArray[np.uint8], np.dtype(np.uint8), 1, "read-only"]
Bytes2D = Annotated[NDArray[np.uint8], np.dtype(np.uint8), 2]
Shorts = Annotated[NDArray[np.uint16], np.dtype(np.uint16), 1]
Shorts2D = Annotated[NDArray[np.uint16], np.dtype(np.uint16), 2]
Words = Annotated[NDArray[np.uint32], np.dtype(np.uint32), 1]
Words2D = Annotated[NDArray[np.uint32], np.dtype(np.uint32), 2]
Ints = Annotated[NDArray[np.int32], np.dtype(np.int32), 1]
Ints2D = Annotated[NDArray[np.int32], np.dtype(np.int32), 2]
Longs = Annotated[NDArray[np.int64], np.dtype(np.int64), 1]
Longs2D = Annotated[NDArray[np.int64], np.dtype(np.int64), 2]
Floats = Annotated[NDArray[np.float32], np.dtype(np.float32), 1]
Floats2D = Annotated[NDArray[np.float32], np.dtype(np.float32), 2]
Floats3D = Annotated[NDArray[np.float32], np.dtype(np.float32), 3]
Doubles = Annotated[NDArray[np.float64], np.dtype(np.float64), 1]
Doubles2D = Annotated[NDArray[np.float64], np.dtype(np.float64), 2]
Doubles3D = Annotated[NDArray[np.float64], np.dtype(np.float64), 3]
