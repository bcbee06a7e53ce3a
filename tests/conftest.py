import os
import signal
from pathlib import Path
from unittest import mock

# Before JAX starts. Most of the tests' time is compilation, so little of it is optimised.
os.environ["XLA_FLAGS"] = " ".join(
    [
        "--xla_force_host_platform_device_count=4",
        "--xla_backend_optimization_level=0",
        os.environ.get("XLA_FLAGS", ""),
    ]
)
# Workers, child processes and later runs share what has been compiled.
os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(Path(__file__).parents[1] / ".jax_cache"))
os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.1")
os.environ.setdefault("MPLBACKEND", "agg")
# Two workers whose BLAS threads wait for each other are many times slower.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import hypothesis
import sklearn.base

# Beside array-api-compat, scikit-learn 1.6 imports its checks only if this variable is set.
# SciPy has read it by now, and so goes on behaving as it does for users.
with mock.patch.dict(os.environ, SCIPY_ARRAY_API="1"):
    import sklearn.utils.estimator_checks  # noqa: F401

hypothesis.settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=20
)
hypothesis.settings.load_profile("seeded")

# A run in the background inherits an ignored Ctrl-C, and some tests press it.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_configure(config):
    config.addinivalue_line("markers", "slow: run by `make test-slow`, not by `make test`")
