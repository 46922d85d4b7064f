"""NumPy's and SciPy's functions on their domains, with derivatives written by hand."""

import numpy as np
import pytest
from numpy import cos, cosh, exp, inf, log, pi, sin, sinh, sqrt, tan, tanh

from gradcheck_ext.testing import Suite

sp = pytest.importorskip("scipy.special")

LINE, POSITIVE, UNIT, OUTSIDE = (-inf, inf), (0, inf), (-1, 1), (-inf, -1, 1, inf)
DEGREE, GAUSS = pi / 180, 2 / sqrt(pi)
ORDERS = range(5)

UNARY = {
    "sin": (sin, cos, LINE),
    "cos": (cos, lambda x: -sin(x), LINE),
    "tan": (tan, lambda x: 1 + tan(x) ** 2, LINE),
    "sec": (lambda x: 1 / cos(x), lambda x: tan(x) / cos(x), LINE),
    "csc": (lambda x: 1 / sin(x), lambda x: -cos(x) / sin(x) ** 2, LINE),
    "cot": (lambda x: 1 / tan(x), lambda x: -1 / sin(x) ** 2, LINE),
    "sindg": (sp.sindg, lambda x: DEGREE * sp.cosdg(x), (-180, 180)),
    "cosdg": (sp.cosdg, lambda x: -DEGREE * sp.sindg(x), (-180, 180)),
    "tandg": (sp.tandg, lambda x: DEGREE / sp.cosdg(x) ** 2, (-90, 90)),
    "cotdg": (sp.cotdg, lambda x: -DEGREE / sp.sindg(x) ** 2, (0, 180)),
    "cosm1": (sp.cosm1, lambda x: -sin(x), LINE),
    "sinc": (np.sinc, lambda x: (cos(pi * x) - np.sinc(x)) / x, LINE),
    "deg2rad": (np.deg2rad, lambda x: DEGREE, LINE),
    "rad2deg": (np.rad2deg, lambda x: 1 / DEGREE, LINE),
    "arcsin": (np.arcsin, lambda x: 1 / sqrt(1 - x**2), UNIT),
    "arccos": (np.arccos, lambda x: -1 / sqrt(1 - x**2), UNIT),
    "arctan": (np.arctan, lambda x: 1 / (1 + x**2), LINE),
    "arcsec": (lambda x: np.arccos(1 / x), lambda x: 1 / abs(x) / sqrt(x**2 - 1), OUTSIDE),
    "arccsc": (lambda x: np.arcsin(1 / x), lambda x: -1 / abs(x) / sqrt(x**2 - 1), OUTSIDE),
    "arccot": (lambda x: np.arctan(1 / x), lambda x: -1 / (1 + x**2), LINE),
    "sinh": (sinh, cosh, LINE),
    "cosh": (cosh, sinh, LINE),
    "tanh": (tanh, lambda x: 1 / cosh(x) ** 2, LINE),
    "sech": (lambda x: 1 / cosh(x), lambda x: -tanh(x) / cosh(x), LINE),
    "csch": (lambda x: 1 / sinh(x), lambda x: -cosh(x) / sinh(x) ** 2, LINE),
    "coth": (lambda x: 1 / tanh(x), lambda x: -1 / sinh(x) ** 2, LINE),
    "arcsinh": (np.arcsinh, lambda x: 1 / sqrt(x**2 + 1), LINE),
    "arccosh": (np.arccosh, lambda x: 1 / sqrt(x**2 - 1), (1, inf)),
    "arctanh": (np.arctanh, lambda x: 1 / (1 - x**2), UNIT),
    "arcsech": (lambda x: np.arccosh(1 / x), lambda x: -1 / x / sqrt(1 - x**2), (0, 1)),
    "arccsch": (lambda x: np.arcsinh(1 / x), lambda x: -1 / abs(x) / sqrt(1 + x**2), LINE),
    "arccoth": (lambda x: np.arctanh(1 / x), lambda x: 1 / (1 - x**2), OUTSIDE),
    "exp": (exp, exp, LINE),
    "exp2": (np.exp2, lambda x: log(2) * 2**x, LINE),
    "exp10": (sp.exp10, lambda x: log(10) * 10**x, LINE),
    "expm1": (np.expm1, exp, LINE),
    "exprel": (sp.exprel, lambda x: (exp(x) - sp.exprel(x)) / x, LINE),
    "log": (log, np.reciprocal, POSITIVE),
    "log2": (np.log2, lambda x: 1 / x / log(2), POSITIVE),
    "log10": (np.log10, lambda x: 1 / x / log(10), POSITIVE),
    "log1p": (np.log1p, lambda x: 1 / (1 + x), (-1, inf)),
    "expit": (sp.expit, lambda x: sp.expit(x) * sp.expit(-x), LINE),
    "log_expit": (sp.log_expit, lambda x: sp.expit(-x), LINE),
    "logit": (sp.logit, lambda x: 1 / x / (1 - x), (0, 1)),
    "entr": (sp.entr, lambda x: -1 - log(x), POSITIVE),
    "sqrt": (sqrt, lambda x: 0.5 / sqrt(x), POSITIVE),
    "cbrt": (np.cbrt, lambda x: np.cbrt(x) / x / 3, LINE),
    "square": (np.square, lambda x: 2 * x, LINE),
    "reciprocal": (np.reciprocal, lambda x: -1 / x**2, LINE),
    "abs": (np.abs, np.sign, LINE),
    "erf": (sp.erf, lambda x: GAUSS * exp(-(x**2)), LINE),
    "erfc": (sp.erfc, lambda x: -GAUSS * exp(-(x**2)), LINE),
    "erfi": (sp.erfi, lambda x: GAUSS * exp(x**2), LINE),
    "erfcx": (sp.erfcx, lambda x: 2 * x * sp.erfcx(x) - GAUSS, LINE),
    "erfinv": (sp.erfinv, lambda x: exp(sp.erfinv(x) ** 2) / GAUSS, UNIT),
    "erfcinv": (sp.erfcinv, lambda x: -exp(sp.erfcinv(x) ** 2) / GAUSS, (0, 2)),
    "dawsn": (sp.dawsn, lambda x: 1 - 2 * x * sp.dawsn(x), LINE),
    "ndtr": (sp.ndtr, lambda x: exp(-(x**2) / 2) / sqrt(2 * pi), LINE),
    "ndtri": (sp.ndtri, lambda x: exp(sp.ndtri(x) ** 2 / 2) * sqrt(2 * pi), (0, 1)),
    "gamma": (sp.gamma, lambda x: sp.gamma(x) * sp.psi(x), LINE),
    "gammaln": (sp.gammaln, sp.psi, LINE),
    "rgamma": (sp.rgamma, lambda x: -sp.rgamma(x) * sp.psi(x), LINE),
    "digamma": (sp.psi, lambda x: sp.polygamma(1, x), POSITIVE),
    "trigamma": (lambda x: sp.polygamma(1, x), lambda x: sp.polygamma(2, x), POSITIVE),
    "exp1": (sp.exp1, lambda x: -exp(-x) / x, POSITIVE),
    "expi": (sp.expi, lambda x: exp(x) / x, LINE),
    "spence": (sp.spence, lambda x: log(x) / (1 - x), (0, 1, 1, inf)),
    "ellipe": (sp.ellipe, lambda m: (sp.ellipe(m) - sp.ellipk(m)) / (2 * m), (0, 1)),
    "j0": (sp.j0, lambda x: -sp.j1(x), LINE),
    "j1": (sp.j1, lambda x: sp.j0(x) - sp.j1(x) / x, LINE),
    "y0": (sp.y0, lambda x: -sp.y1(x), POSITIVE),
    "y1": (sp.y1, lambda x: sp.y0(x) - sp.y1(x) / x, POSITIVE),
    "i0": (sp.i0, sp.i1, LINE),
    "i1": (sp.i1, lambda x: sp.i0(x) - sp.i1(x) / x, LINE),
    "k0": (sp.k0, lambda x: -sp.k1(x), POSITIVE),
    "k1": (sp.k1, lambda x: -sp.k0(x) - sp.k1(x) / x, POSITIVE),
    "airy Ai": (lambda x: sp.airy(x)[0], lambda x: sp.airy(x)[1], LINE),
    "airy Ai'": (lambda x: sp.airy(x)[1], lambda x: x * sp.airy(x)[0], LINE),
    "airy Bi": (lambda x: sp.airy(x)[2], lambda x: sp.airy(x)[3], LINE),
    "airy Bi'": (lambda x: sp.airy(x)[3], lambda x: x * sp.airy(x)[2], LINE),
}

# A function, its derivatives by each argument, and their domains.
BINARY = {
    "arctan2": (
        np.arctan2,
        (lambda a, b: b / (a**2 + b**2), lambda a, b: -a / (a**2 + b**2)),
        (LINE, LINE),
    ),
    "hypot": (
        np.hypot,
        (lambda a, b: a / np.hypot(a, b), lambda a, b: b / np.hypot(a, b)),
        (LINE, LINE),
    ),
    "maximum": (np.maximum, (np.greater, np.less_equal), (LINE, LINE)),
    "minimum": (np.minimum, (np.less, np.greater_equal), (LINE, LINE)),
    "log to a base": (
        lambda a, b: log(b) / log(a),
        (lambda a, b: -log(b) / a / log(a) ** 2, lambda a, b: 1 / b / log(a)),
        ((0, 1, 1, inf), POSITIVE),
    ),
    "power": (
        np.power,
        (lambda a, b: b * a ** (b - 1), lambda a, b: a**b * log(a)),
        (POSITIVE, LINE),
    ),
    "jv": (sp.jv, (None, lambda n, x: (sp.jv(n - 1, x) - sp.jv(n + 1, x)) / 2), (ORDERS, LINE)),
    "polygamma": (sp.polygamma, (None, lambda n, x: sp.polygamma(n + 1, x)), (ORDERS, POSITIVE)),
}


def make_suite(spoil=lambda derivative: derivative, rng=0):
    suite = Suite(rng)
    for name, (f, derivative, domain) in UNARY.items():
        suite.add_unary(f, spoil(derivative), domain, name=name)
    for name, (f, derivatives, domains) in BINARY.items():
        suite.add_binary(f, [one and spoil(one) for one in derivatives], *domains, name=name)
    return suite


@pytest.mark.parametrize("case", make_suite())
def test_the_right_derivative_passes(case):
    assert case().status == "pass"


@pytest.mark.parametrize("factor", [1.01, -1, 0])
def test_every_spoiled_derivative_fails(factor):
    results = make_suite(lambda derivative: lambda *x: factor * derivative(*x)).run()
    assert [result for result in results if result.report.status != "fail"] == []
