"""Ridge regression and linear discriminants, from the moments of each fold of the rows."""

from typing import NamedTuple

import numpy as np

from gbdt_kernels.cpu import linear

PENALTIES = (0.03, 0.3, 3.0, 30.0, 300.0, 3000.0)  # in rows


def products(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """`left.T @ right`, with the same bits on every processor."""
    sums = np.zeros((left.shape[1], right.shape[1]))
    linear.add_products(np.ascontiguousarray(left), np.ascontiguousarray(right), sums)
    return sums


class Moments(NamedTuple):
    """Weighted sums of products over some rows, of a constant, the terms, and then the targets."""

    sums: np.ndarray
    terms: int

    @classmethod
    def of(cls, design: np.ndarray, weights: np.ndarray, terms: int) -> "Moments":
        """`design` is [row, 1 + terms + targets]."""
        return cls(products(design * weights[:, None], design), terms)

    def without(self, part: "Moments") -> "Moments":
        return Moments(self.sums - part.sums, self.terms)

    @property
    def means(self) -> np.ndarray:
        """Those of the terms, and then of the targets."""
        return self.sums[0, 1:] / max(self.sums[0, 0], 1e-300)

    def scatter(self) -> np.ndarray:
        """The sums about the means, as [term, term or target]."""
        return self.sums[1 : 1 + self.terms, 1:] - np.outer(
            self.sums[0, 1:][: self.terms], self.means
        )

    def ridge(self, penalty: float) -> np.ndarray:
        """The coefficients [term, target] of least squares."""
        return _solved(self.scatter(), penalty)

    def discriminants(self, penalty: float) -> np.ndarray:
        """The coefficients [term, class] of each class's score, if the targets flag the classes."""
        system, count = self.scatter(), self.terms
        between = system[:, count:].T
        means = between / np.maximum(self.sums[0, 1 + count :], 1e-9)[:, None]
        system[:, :count] -= products(between, means)
        system[:, count:] = means.T * self.sums[0, 0]
        return _solved(system, penalty)

    def error(self, coefficients: np.ndarray) -> float:
        """The squared error of some coefficients on these rows, less that of none."""
        scatter = self.scatter()
        fitted = products(coefficients, scatter[:, : self.terms]).T
        return float((coefficients * (fitted - 2 * scatter[:, self.terms :])).sum())


def best_penalty(whole: Moments, folds: list[Moments]) -> float:
    """The penalty that predicts best across the folds."""
    rests = [whole.without(fold) for fold in folds]

    def error(penalty: float) -> float:
        return sum(f.error(rest.ridge(penalty)) for f, rest in zip(folds, rests, strict=True))

    return min(reversed(PENALTIES), key=error)


def _solved(system: np.ndarray, penalty: float) -> np.ndarray:
    size = len(system)
    system[range(size), range(size)] += penalty
    linear.solve(system)
    return system[:, size:]
