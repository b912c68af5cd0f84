"""Process-wide tuning for large batches. Only the CLI applies it; importing the library changes no global state."""

import atexit
import ctypes
import gc
import os
import platform
import sys

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8  # mallopt(3) parameters


def tune_process() -> None:
    """Configure the garbage collector, BLAS and malloc. Must be called before NumPy and Polars are imported."""
    # Imports and Kafka fetches allocate millions of acyclic objects, which the collector would traverse repeatedly.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # the matrices are so small that extra threads only spin
    # Retain freed memory for the next block: memory returned to the kernel costs a page fault per page to reuse.
    if platform.libc_ver()[0] == "glibc":
        for option, value in {_M_TRIM_THRESHOLD: 2**27, _M_MMAP_THRESHOLD: 2**25, _M_ARENA_MAX: 1}.items():
            ctypes.CDLL(None).mallopt(option, value)


def tune_worker_process() -> None:
    """Configure Polars and the GIL for many small blocks. Must be called before Polars is imported."""
    # The streams already run concurrently, and waking Polars' thread pool for a small block costs more than it saves.
    os.environ.setdefault("POLARS_MAX_THREADS", "1")
    # Polars' jemalloc must retain memory too. Not `setdefault`: a parent process that imported Polars has set this.
    os.environ["_RJEM_MALLOC_CONF"] = "dirty_decay_ms:10000,narenas:1"
    # A block is handed between threads many times, and by default would wait 5 ms for the GIL at each handoff.
    sys.setswitchinterval(0.0005)
