"""Makes the idle threads of OpenMP and BLAS sleep, so that commands which share a machine do not slow each other."""

import os

# By default they spin for milliseconds after each operation, on cores that another process's threads are waiting for.
# These settings leave some tens of microseconds, which bridge the gap between two operations of a training step.
_OPENMP = {"OMP_WAIT_POLICY": "PASSIVE", "GOMP_SPINCOUNT": "1000"}  # for torch, XGBoost, LightGBM and scikit-learn
_OPENBLAS = {"OPENBLAS_THREAD_TIMEOUT": "16"}  # for numpy and scipy: 2 ** 16 clock cycles


def limit_spinning() -> None:
    """Set the variables that each library reads when it is loaded, unless the user has set one of that library's."""
    for settings in (_OPENMP, _OPENBLAS):
        if os.environ.keys().isdisjoint(settings):
            os.environ.update(settings)
