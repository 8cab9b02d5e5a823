"""A sample's mean and SD from its median, quartiles and range.

The formulas are those of Luo and colleagues (2018) for the mean, Wan and colleagues (2014) and Shi and colleagues
(2020) for the SD, and Shi and colleagues (2023) for the test of skewness. Absent statistics are NaN.
"""

import math
from typing import NamedTuple

from scipy.special import ndtri


class OrderStatistics(NamedTuple):
    n: float
    low: float = math.nan
    q1: float = math.nan
    median: float = math.nan
    q3: float = math.nan
    high: float = math.nan

    @property
    def has_range(self) -> bool:
        return self.high >= self.low

    @property
    def has_quartiles(self) -> bool:
        return self.q3 >= self.q1

    @property
    def known(self) -> list[float]:
        return [value for value in self[1:] if not math.isnan(value)]

    def logged(self) -> "OrderStatistics":
        """The same sample's logarithms. A pair that reaches zero has none, and is left out."""
        n, low, q1, median, q3, high = self
        return OrderStatistics(n, *(math.log(x) if x > 0 else math.nan for x in (low, q1, median, q3, high)))

    def mean(self) -> float:
        """The mean of a normal sample."""
        n, midrange, midhinge = self.n, (self.low + self.high) / 2, (self.q1 + self.q3) / 2
        if math.isnan(self.median):
            return midhinge if self.has_quartiles else midrange
        if self.has_range and self.has_quartiles:
            outer, inner = 2.2 / (2.2 + n**0.75), 0.7 - 0.72 / n**0.55
            return outer * midrange + inner * midhinge + (1 - outer - inner) * self.median
        if self.has_range:
            return self.median + 4 / (4 + n**0.75) * (midrange - self.median)
        return self.median + (0.7 + 0.39 / n) * (midhinge - self.median) if self.has_quartiles else self.median

    def sd(self) -> float:
        """The SD of a normal sample."""
        n = self.n
        if n < 2:
            return math.nan
        by_range = (self.high - self.low) / (2 * float(ndtri((n - 0.375) / (n + 0.25))))
        by_quartiles = (self.q3 - self.q1) / (2 * float(ndtri((0.75 * n - 0.125) / (n + 0.25))))
        if self.has_range and self.has_quartiles:
            return by_quartiles + (by_range - by_quartiles) / (1 + 0.07 * n**0.6)
        return by_range if self.has_range else by_quartiles

    def right_skewed(self) -> bool:
        """Whether the upper tail is too long for a normal sample, at the 5% level."""
        n = self.n
        outer, inner = _asymmetry(self.low, self.median, self.high), _asymmetry(self.q1, self.median, self.q3)
        if self.has_range and self.has_quartiles:
            return max(2.65 * math.log(0.6 * n) / n**0.5 * outer, inner) > max(3 / n**0.5 - 40 / n**3, 0)
        if self.has_range:
            return outer > 1 / math.log(n + 9) + 2.5 / (n + 1)
        return inner > 2.65 / n**0.5 - 6 / n**2


def _asymmetry(low: float, middle: float, high: float) -> float:
    return (low + high - 2 * middle) / (high - low) if high > low else 0.0


def sdlog_of_cv(cv: float) -> float:
    return math.sqrt(math.log1p(cv * cv))


def sdlog_of_median(median: float, sd: float) -> float:
    """The SD of the logarithm of a lognormal quantity with this median and SD."""
    return math.sqrt(math.log((1 + math.sqrt(1 + 4 * (sd / median) ** 2)) / 2))


def lognormal_moments(median: float, sdlog: float) -> tuple[float, float]:
    mean = median * math.exp(sdlog**2 / 2)
    return mean, mean * math.sqrt(math.expm1(sdlog**2))
