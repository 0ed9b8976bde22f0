import doctest

import numpy as np
import pytest
from helpers import lorentz_points

import hypercell as hc

MODULES = hc.pp, hc.tl, hc.pl, hc.get, hc.metrics, hc.datasets, hc.geometry
PUBLIC = [getattr(module, name) for module in MODULES for name in module.__all__] + [hc.settings.override]


@pytest.mark.parametrize("function", PUBLIC, ids=lambda function: function.__qualname__)
def test_every_public_function_has_an_example_that_holds(function, analysed, request):
    if function.__module__.endswith("_public"):
        request.getfixturevalue("shared")
    names = {"hc": hc, "np": np, "adata": analysed, "points": lorentz_points(10, 2)}
    names |= {"x": np.array([1.0, 0, 0]), "y": np.array([1.25, 0.75, 0])}
    example = doctest.DocTestParser().get_doctest(function.__doc__, names, function.__name__, None, None)
    failed, attempted = doctest.DocTestRunner().run(example)
    assert attempted
    assert not failed
