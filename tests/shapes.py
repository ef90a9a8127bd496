"""Importing this checks jaxtyping's axes in the calls of every cljax module imported later.

NumPy's arrays, JAX's and bare shapes all stand in for each other. jaxtyping's own import hook
would want one kind, and does not run on Python 3.15.
"""

import functools
import inspect
import sys
from importlib.machinery import PathFinder, SourceFileLoader
from typing import Any

from jaxtyping import AbstractArray, Shaped, jaxtyped


def checked(function):
    signature = inspect.signature(function)
    kinds = {name: x.annotation for name, x in signature.parameters.items()}
    axes = {
        name: Shaped[Any, kind.dim_str]
        for name, kind in (kinds | {"return": signature.return_annotation}).items()
        if isinstance(kind, type) and issubclass(kind, AbstractArray)
    }

    @functools.wraps(function)
    def checking(*arguments, **keywords):
        result = function(*arguments, **keywords)
        values = signature.bind(*arguments, **keywords).arguments | {"return": result}
        shaped = {name: values[name] for name in axes if hasattr(values.get(name), "shape")}
        with jaxtyped("context"):
            if not all(isinstance(value, axes[name]) for name, value in shaped.items()):
                found = (f"{n} {x.shape} as [{axes[n].dim_str}]" for n, x in shaped.items())
                raise TypeError(f"{function.__qualname__}: {', '.join(found)}")
        return result

    return checking if axes else function


class Checking(SourceFileLoader):
    @classmethod
    def find_spec(cls, name, path=None, target=None):
        spec = PathFinder.find_spec(name, path) if name.startswith("cljax.") else None
        if spec and spec.origin:
            spec.loader = cls(name, spec.origin)
        return spec

    def exec_module(self, module):
        super().exec_module(module)

        def own(owner, kind):
            found = vars(owner).items()
            return [(n, x) for n, x in found if isinstance(x, kind) and x.__module__ == self.name]

        for owner in (module, *dict(own(module, type)).values()):
            for name, function in own(owner, type(checked)):
                if name == "__call__" or not name.startswith("__"):
                    setattr(owner, name, checked(function))


sys.meta_path.insert(0, Checking)
