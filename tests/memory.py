"""Measures the memory that Python and NumPy allocate. Pillow's allocations are not traced."""

import tracemalloc


def measure_peak_bytes(function):
    """Return the peak traced bytes of a second call of `function`. The first loads modules."""
    function()
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
