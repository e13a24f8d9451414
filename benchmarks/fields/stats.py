"""Statistics."""

from collections import namedtuple

import numpy as np

from .registry import program

Fit = namedtuple("Fit", "coefficients errors r_squared")


def regression(rng, n):
    x = rng.standard_normal((n, 5))
    return x, x @ np.arange(1, 6) / 5 + rng.standard_normal(n)


@program(regression, 30, 300_000)
def least_squares(x, y):
    design = np.c_[np.ones(len(x)), x]
    beta, *_ = np.linalg.lstsq(design, y, rcond=None)
    residual = y - design @ beta
    variance = residual @ residual / (len(y) - design.shape[1])
    errors = np.sqrt(np.diag(variance * np.linalg.inv(design.T @ design)))
    return Fit(beta, errors, 1 - residual.var() / y.var())


@program(regression, 60, 150_000)
def logistic_newton(x, y):
    beta = np.zeros(x.shape[1])
    for _ in range(4):
        p = 1 / (1 + np.exp(-x @ beta))
        step = np.linalg.solve((x.T * (p * (1 - p))) @ x, x.T @ ((y > 0) - p))
        beta += step
        if np.allclose(step, 0):
            break
    return beta


@program(lambda rng, n: (rng.exponential(size=n), rng), 20, 15_000)
def bootstrap(sample, rng):
    means = sample[rng.integers(len(sample), size=(200, len(sample)))].mean(axis=1)
    low, high = np.percentile(means, [2.5, 97.5])
    return {"low": low, "high": high, "error": means.std(ddof=1)}


@program(regression, 25, 120_000)
def spearman(x, y):
    table = np.column_stack((x, y))
    ranks = np.empty_like(table)
    np.put_along_axis(ranks, table.argsort(axis=0), np.arange(len(table))[:, None], axis=0)
    return np.corrcoef(ranks, rowvar=False)


def with_gaps(rng, n):
    x = rng.standard_t(3, (n, 8))
    x[rng.random(x.shape) < 0.1] = np.nan
    return (x,)


@program(with_gaps, 30, 100_000)
def impute_and_scale(x):
    mean, sd = np.nanmean(x, axis=0), np.nanstd(x, axis=0)
    rows, columns = np.where(np.isnan(x))
    x[rows, columns] = np.take(mean, columns)
    x -= mean
    x /= sd
    return x[(np.abs(x) < 3).all(axis=1)]


@program(lambda rng, n: (rng.integers(0, 50, n), rng.random(n) < 0.7), 80, 700_000)
def kaplan_meier(days, died):
    times, which, leaving = np.unique(days, return_inverse=True, return_counts=True)
    at_risk = leaving[::-1].cumsum()[::-1]
    return times, np.cumprod(1 - np.bincount(which, weights=died) / at_risk)


@program(lambda rng, n: (rng.standard_normal(n),), 40, 15_000)
def kernel_density(sample):
    width = 1.06 * sample.std() * sample.size**-0.2
    grid = np.linspace(sample.min() - 3 * width, sample.max() + 3 * width, 200)
    density = np.exp(-0.5 * (np.subtract.outer(grid, sample) / width) ** 2).sum(1)
    return grid, density / np.trapezoid(density, grid)
