"""Prices and risk."""

import math

import numpy as np
from numpy import exp, log, maximum, sqrt

from .registry import program


def normal_cdf(x):
    logistic = 1 / (1 + exp(-1.5976 * x * (1 + 0.04417 * x**2)))
    return np.clip(logistic, 0, 1)


def call_price(spot, strike, years, sigma, rate=0.02):
    d1 = (log(spot / strike) + (rate + sigma**2 / 2) * years) / (sigma * sqrt(years))
    d2 = d1 - sigma * sqrt(years)
    return spot * normal_cdf(d1) - strike * exp(-rate * years) * normal_cdf(d2)


def options(rng, n):
    return rng.uniform(90, 110, n), rng.uniform(90, 110, n), rng.uniform(0.5, 2, n)


def returns(rng, n):
    return (0.0003 + 0.01 * rng.standard_normal((n, 10)),)


@program(options, 20, 500_000)
def black_scholes(spot, strike, years):
    call = call_price(spot, strike, years, 0.3)
    return call, call - spot + strike * exp(-0.02 * years)


@program(options, 20, 100_000)
def implied_volatility(spot, strike, years):
    low, high = np.full_like(spot, 0.01), np.ones_like(spot)
    while (high - low).max() > 0.02:
        middle = (low + high) / 2
        dear = call_price(spot, strike, years, middle) > 0.2 * spot
        high[dear] = middle[dear]
        low[~dear] = middle[~dear]
    return (low + high) / 2


@program(lambda rng, n: (rng.standard_normal((n, 32)),), 20, 60_000)
def asian_barrier(shocks, spot=100.0, sigma=0.2, rate=0.03):
    dt = 1 / shocks.shape[1]
    paths = spot * exp(np.cumsum((rate - sigma**2 / 2) * dt + sigma * math.sqrt(dt) * shocks, 1))
    payoff = maximum(paths.mean(axis=1) - spot, 0)
    payoff[(paths > 1.3 * spot).any(axis=1)] = 0
    return math.exp(-rate) * payoff.mean(), payoff.std() / math.sqrt(len(payoff))


@program(lambda rng, n: (rng.uniform(90, 110, 16), n), 4, 700)
def american_put(strikes, steps):
    up = math.exp(0.2 / math.sqrt(steps))
    growth = math.exp(0.03 / steps)
    p = (growth - 1 / up) / (up - 1 / up)
    prices = 100 * up ** np.arange(-steps, steps + 1, 2)[:, None]
    value = maximum(strikes - prices, 0)
    for _ in range(steps):
        prices = prices[:-1] * up
        value = maximum((p * value[1:] + (1 - p) * value[:-1]) / growth, strikes - prices)
    return value[0]


@program(returns, 60, 100_000)
def portfolio_risk(daily):
    weights = np.linalg.solve(np.cov(daily.T), np.ones(daily.shape[1]))
    weights /= weights.sum()
    gains = daily @ weights
    wealth = np.cumprod(1 + gains)
    drawdown = 1 - wealth / np.maximum.accumulate(wealth)
    at_risk = np.quantile(gains, 0.05)
    return weights, drawdown.max(), int(drawdown.argmax()), gains[gains <= at_risk].mean()


@program(returns, 5, 4000)
def garch_likelihood(daily, omega=1e-6, alpha=0.1, beta=0.85):
    variance = np.empty_like(daily)
    variance[0] = daily.var(axis=0)
    for t in range(1, len(daily)):
        variance[t] = omega + alpha * daily[t - 1] ** 2 + beta * variance[t - 1]
    return -0.5 * np.sum(log(2 * np.pi * variance) + daily**2 / variance, axis=0)
