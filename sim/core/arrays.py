"""Names for the array types that kernels pass around."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Record: TypeAlias = Any
"""One element of a structured array. Read it as `record["field"]`; writes reach the array."""

NONE = -1
"""In a field that holds an index: there is none."""


def record_type(**fields: Any) -> np.dtype[np.void]:
    """An aligned structured dtype. A field is a scalar type or `(type, length)`."""
    return np.dtype(list(fields.items()), align=True)
