"""Expressions printed as LLVM instructions on explicit vectors.

Numba leaves vectorising to LLVM, which gives up on `exp`, on `log` and on loops over many arrays. Printing the vectors
ourselves always vectorises, and compiles in milliseconds. The text holds numbers and made-up names only.
"""

import math
import struct
from functools import cache

import numpy as np

from admbayes.model.expression import ONE, Expr, apply, exp, lift, log, minimum, sqrt, total, where

_ARITHMETIC = {"add": "fadd", "sub": "fsub", "mul": "fmul", "div": "fdiv"}
_COMPARISONS = {"lt": "olt", "le": "ole", "eq": "oeq"}
_INTRINSICS = {"sqrt": "sqrt", "abs": "fabs", "floor": "floor"}
_C_LIBRARY = ("sin", "cos", "acos", "erfc")

_ROUNDER = 1.5 * 2**52  # adding this leaves the nearest integer in the low bits


def _bits(value: float) -> int:
    return int(struct.unpack("<q", struct.pack("<d", value))[0])


@cache
def _exp_coefficients() -> list[float]:
    """2^r for |r| up to a half, to 1e-15, and exactly 1 at zero."""
    series = np.polynomial.Polynomial([math.log(2) ** k / math.factorial(k) for k in range(1, 17)])
    chebyshev = series.convert(kind=np.polynomial.Chebyshev, domain=[-0.5, 0.5]).truncate(10)
    return [1.0, *chebyshev.convert(kind=np.polynomial.Polynomial).coef]


def _power(base: Expr, exponent: Expr) -> Expr:
    if exponent.op != "number":
        return where(exponent, exp(exponent * log(base)), 1)
    value = exponent.value
    if not (2 * value).is_integer() or abs(value) > 64:
        return exp(value * log(base))
    if value < 0:
        return 1 / _power(base, lift(-value))
    if value < 2:
        return (base if value >= 1 else ONE) * (sqrt(base) if value % 1 else ONE)
    half = _power(base, lift(value // 2))
    return half * half * _power(base, lift(value % 2))


def _probit(p: Expr) -> Expr:
    """Halley's method from Abramowitz and Stegun's 26.2.22, in the lower tail."""
    tail = minimum(p, 1 - p)
    t = sqrt(-2 * log(tail))
    x = (2.30753 + 0.27061 * t) / (1 + t * (0.99229 + 0.04481 * t)) - t
    for _ in range(3):
        newton = (apply("phi", x) - tail) * math.sqrt(2 * math.pi) * exp(0.5 * x * x)
        x = x - newton / (1 + 0.5 * x * newton)
    x = where(tail, x, -math.inf)
    return where(p < 0.5, x, -x)


def _lowered(node: Expr) -> Expr | None:
    """The same function in simpler operations, if `node` is not one that is printed directly."""
    a = node.args[0]
    match node.op:
        case "frozen":
            return a
        case "pow":
            return _power(*node.args)
        case "expit":
            return 1 / (1 + exp(-a))
        case "log1p":
            return log(1 + a) + where(abs(a) < 0.5, (a - ((1 + a) - 1)) / (1 + a), 0)
        case "probit":
            return _probit(a)
        case "lgamma":  # Stirling's series, ten steps up
            x = a + 10
            u = 1 / (x * x)
            series = (1 / 12 - u * (1 / 360 - u * (1 / 1260 - u * (1 / 1680 - u / 1188)))) / x
            steps = math.prod((a + k for k in range(10)), start=ONE)
            return (x - 0.5) * log(x) - x + 0.5 * math.log(2 * math.pi) + series - log(abs(steps))
        case "digamma":
            x = a + 10
            u = 1 / (x * x)
            series = u * (1 / 12 - u * (1 / 120 - u * (1 / 252 - u * (1 / 240 - u / 132))))
            return log(x) - 0.5 / x - series - total(1 / (a + k) for k in range(10))
    return None


class Printer:
    """Appends instructions on vectors of `width` doubles to `lines`, each distinct expression once."""

    def __init__(self, width: int) -> None:
        self.width = width
        self.real, self.integer, self.flag = (f"<{width} x {kind}>" for kind in ("double", "i64", "i1"))
        self.lines: list[str] = []
        self.names: dict[Expr, str] = {}
        self.declarations: set[str] = set()
        self._count = 0

    def fresh(self) -> str:
        self._count += 1
        return f"%v{self._count}"

    def emit(self, instruction: str) -> str:
        name = self.fresh()
        self.lines.append(f"{name} = {instruction}")
        return name

    def number(self, value: float) -> str:
        return "<" + ", ".join([f"double 0x{_bits(value) % 2**64:016X}"] * self.width) + ">"

    def broadcast(self, scalar: str) -> str:
        first = self.emit(f"insertelement {self.real} poison, double {scalar}, i32 0")
        return self.emit(f"shufflevector {self.real} {first}, {self.real} poison, <{self.width} x i32> zeroinitializer")

    def lane_sum(self, vector: str) -> str:
        name = f"@llvm.vector.reduce.fadd.v{self.width}f64"
        self.declarations.add(f"declare double {name}(double, {self.real})")
        return self.emit(f"call reassoc double {name}(double -0.0, {self.real} {vector})")

    def arithmetic(self, op: str, a: str, b: str) -> str:
        return self.emit(f"{_ARITHMETIC[op]} contract nsz {self.real} {a}, {b}")

    def define(self, node: Expr) -> str:
        """The register that holds `node`. Symbols must be in `names` already."""
        if node not in self.names:
            self.names[node] = self.number(node.value) if node.op == "number" else self._operation(node)
        return self.names[node]

    def _operation(self, node: Expr) -> str:
        simpler = _lowered(node)
        if simpler is not None:
            return self.define(simpler)
        op, args = node.op, [self.define(arg) for arg in node.args]
        if op in _ARITHMETIC:
            return self.arithmetic(op, *args)
        if op in _COMPARISONS:
            return self._select(_COMPARISONS[op], args[0], args[1], self.number(1), self.number(0))
        if op in _INTRINSICS:
            name = f"@llvm.{_INTRINSICS[op]}.v{self.width}f64"
            self.declarations.add(f"declare {self.real} {name}({self.real})")
            return self.emit(f"call {self.real} {name}({self.real} {args[0]})")
        if op in _C_LIBRARY:
            return self._each_lane(op, args[0])
        match op:
            case "neg":
                return self.emit(f"fneg {self.real} {args[0]}")
            case "min" | "max":  # NaN in the first argument passes through
                return self._select("olt" if op == "min" else "ogt", args[1], args[0], args[1], args[0])
            case "where":
                return self._select("une", args[0], self.number(0), args[1], args[2])
            case "phi":
                tail = self._each_lane("erfc", self.arithmetic("mul", args[0], self.number(-math.sqrt(0.5))))
                return self.arithmetic("mul", tail, self.number(0.5))
        return {"exp": self._exp, "log": self._log}[op](args[0])

    def _select(self, comparison: str, a: str, b: str, if_true: str, if_false: str) -> str:
        flag = self.emit(f"fcmp {comparison} {self.real} {a}, {b}")
        return self.emit(f"select {self.flag} {flag}, {self.real} {if_true}, {self.real} {if_false}")

    def _each_lane(self, function: str, x: str) -> str:
        self.declarations.add(f"declare double @{function}(double)")
        result = "poison"
        for lane in range(self.width):
            element = self.emit(f"extractelement {self.real} {x}, i32 {lane}")
            value = self.emit(f"call double @{function}(double {element})")
            result = self.emit(f"insertelement {self.real} {result}, double {value}, i32 {lane}")
        return result

    def _bitwise(self, x: str, *steps: tuple[str, int]) -> str:
        """`x` after integer operations on its bits."""
        x = self.emit(f"bitcast {self.real} {x} to {self.integer}")
        for op, operand in steps:
            x = self.emit(f"{op} {self.integer} {x}, <" + ", ".join([f"i64 {operand}"] * self.width) + ">")
        return self.emit(f"bitcast {self.integer} {x} to {self.real}")

    def _multiply_add(self, a: str, b: str, c: str) -> str:
        return self.arithmetic("add", self.arithmetic("mul", a, b), c)

    def _polynomial(self, x: str, coefficients: list[float]) -> str:
        """Even and odd powers as two Horner chains, which halves the latency."""
        square = self.arithmetic("mul", x, x)
        halves = []
        for part in (coefficients[0::2], coefficients[1::2]):
            value = self.number(part[-1])
            for coefficient in part[-2::-1]:
                value = self._multiply_add(value, square, self.number(coefficient))
            halves.append(value)
        return self._multiply_add(halves[1], x, halves[0])

    def _exp(self, x: str) -> str:
        """2^k 2^r. The limits make k -1023 or 1024, whose powers have the bits of zero and infinity."""
        x = self.arithmetic("mul", x, self.number(1 / math.log(2)))
        low, high = self.number(-1023), self.number(1024)
        x = self._select("ogt", low, x, low, x)
        x = self._select("olt", high, x, high, x)
        rounded = self.arithmetic("add", x, self.number(_ROUNDER + 1023))
        r = self.arithmetic("sub", x, self.arithmetic("sub", rounded, self.number(_ROUNDER + 1023)))
        return self.arithmetic("mul", self._polynomial(r, _exp_coefficients()), self._bitwise(rounded, ("shl", 52)))

    def _log(self, x: str) -> str:
        """k log(2) + 2 atanh(s), with x = 2^k m, m within a factor sqrt(2) of one, and s = (m - 1) / (m + 1)."""
        root_half = _bits(math.sqrt(0.5))
        shifted = self._bitwise(x, ("add", _bits(1.0) - root_half))
        k = self._bitwise(shifted, ("lshr", 52), ("or", _bits(2.0**52)))
        k = self.arithmetic("sub", k, self.number(2.0**52 + 1023))
        m = self._bitwise(shifted, ("and", 2**52 - 1), ("add", root_half))
        one = self.number(1)
        s = self.arithmetic("div", self.arithmetic("sub", m, one), self.arithmetic("add", m, one))
        series = self._polynomial(self.arithmetic("mul", s, s), [2 / (2 * j + 1) for j in range(9)])
        value = self._multiply_add(s, series, self.arithmetic("mul", k, self.number(math.log(2))))
        value = self._select("olt", x, self.number(math.inf), value, x)
        edge = self._select("oeq", x, self.number(0), self.number(-math.inf), self.number(math.nan))
        return self._select("ogt", x, self.number(0), value, edge)
