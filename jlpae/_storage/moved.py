"""Where the classes that released pickles name have gone. A name is never taken out."""

import pkgutil
import sys
from types import ModuleType

# The fields of these named tuples are pickled by position, so new ones go last, with a default.
MOVED = {
    "_estimators.lpae:LPAE": "_lpae.estimator:LPAE",
    "_estimators.lpae:Interpolation": "_lpae.fitted.methods:Interpolation",
    "_estimators.lllvm:LLLVM": "lllvm._estimator:LLLVM",
    "_estimators.lllvm_file:Fitted": "lllvm._model:FittedLLLVM",
    "_estimators.loading:load": "_storage.loading:load",
    "_fitting.fitted:Fitted": "_lpae.fitted.inference:FittedAutoEncoder",
    "_fitting.fitted:Mixture": "_lpae.fitted.inference:Mixture",
    "_fitting.preprocessing:Preprocessing": "_data.preprocessing:Preprocessing",
    "_fitting.report:ConstraintResult": "_lpae.summary:ConstraintResult",
    "_fitting.report:Report": "_lpae.summary:FitSummary",
    "_fitting.settings:Settings": "_lpae.settings:Settings",
    "_fitting.lllvm.data:Scaling": "lllvm._model:Scaling",
    "_fitting.lllvm.model:Model": "lllvm._model:LocalModel",
    "_fitting.lllvm.shortcuts:Removed": "lllvm._model:Removed",
}


class _MovedModule(ModuleType):
    """Stands in for a module that is gone, and imports nothing until a name is asked for."""

    def __getattr__(self, name: str) -> object:
        old = f"{self.__name__.removeprefix('jlpae.')}:{name}"
        if old not in MOVED:
            raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")
        return pkgutil.resolve_name(f"jlpae.{MOVED[old]}")


def register_moved_modules() -> None:
    """Let `pickle` import the modules of `MOVED`, and the packages that they were in."""
    for old in MOVED:
        module = f"jlpae.{old.partition(':')[0]}"
        while module != "jlpae":
            sys.modules.setdefault(module, _MovedModule(module))
            module = module.rpartition(".")[0]
