"""Partial differential equations on grids."""

import numpy as np
from numpy import pi, roll
from numpy.fft import fftfreq, irfft2, rfft2, rfftfreq

from .registry import program


def grids(count):
    return lambda rng, n: tuple(rng.random((n, n)) for _ in range(count))


def laplacian(a):
    return roll(a, 1, 0) + roll(a, -1, 0) + roll(a, 1, 1) + roll(a, -1, 1) - 4 * a


@program(grids(1), 12, 800)
def heat(u, alpha=0.2, steps=4):
    for _ in range(steps):
        u[1:-1, 1:-1] += alpha * (
            u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1]
        )
        u[0], u[-1] = 1.0, 0.0
        u[:, 0] = u[:, 1]
        u[:, -1] = u[:, -2]
    return u.mean()


@program(grids(2), 12, 600)
def gray_scott(u, v, feed=0.035, kill=0.06):
    for _ in range(3):
        reaction = u * v**2
        u += 0.16 * laplacian(u) - reaction + feed * (1 - u)
        v += 0.08 * laplacian(v) + reaction - (feed + kill) * v
    return u, v


@program(grids(1), 12, 400)
def poisson_red_black(f, tolerance=0.1):
    u = np.zeros_like(f)
    i, j = np.indices(f.shape)
    inside = (i > 0) & (j > 0) & (i < len(f) - 1) & (j < len(f) - 1)
    change, sweeps = np.inf, 0
    while change > tolerance and sweeps < 4:
        old = u.copy()
        for colour in (0, 1):
            mask = inside & ((i + j) % 2 == colour)
            u[mask] += 0.25 * (laplacian(u) - f)[mask]
        change = np.abs(u - old).max()
        sweeps += 1
    return u, sweeps


@program(grids(1), 16, 600)
def spectral_vorticity(w, nu=1e-3, dt=1e-2):
    n = len(w)
    kx, ky = 2 * pi * fftfreq(n)[:, None], 2 * pi * rfftfreq(n)
    k2 = kx**2 + ky**2
    k2[0, 0] = 1
    spectrum = rfft2(w)
    psi = spectrum / k2
    u, v = irfft2(1j * ky * psi), irfft2(-1j * kx * psi)
    advection = u * irfft2(1j * kx * spectrum) + v * irfft2(1j * ky * spectrum)
    return irfft2((spectrum - dt * rfft2(advection)) * np.exp(-nu * k2 * dt))


def shock_tube(rng, n):
    rho = np.where(np.arange(n) < n // 2, 1.0, 0.125) + 0.01 * rng.random(n)
    return (np.array([rho, 0 * rho, 2.5 * rho]),)


@program(shock_tube, 40, 250_000)
def euler_rusanov(q, gamma=1.4):
    time = 0.0
    for _ in range(2):
        rho, momentum, energy = q
        u = momentum / rho
        p = (gamma - 1) * (energy - 0.5 * rho * u**2)
        speed = abs(u) + np.sqrt(gamma * p / rho)
        flux = np.array([momentum, momentum * u + p, u * (energy + p)])
        fastest = np.maximum(speed[1:], speed[:-1])
        face = 0.5 * (flux[:, 1:] + flux[:, :-1]) - 0.5 * fastest * np.diff(q)
        dt = 0.4 / speed.max()
        q[:, 1:-1] -= dt * np.diff(face, axis=1)
        time += dt
    return time


VELOCITIES = np.array([(x, y) for x in (-1, 0, 1) for y in (-1, 0, 1)])
WEIGHTS = np.array([1, 4, 1, 4, 16, 4, 1, 4, 1]) / 36


@program(lambda rng, n: (1 + 0.1 * rng.random((9, n, n)), rng.random((n, n)) < 0.1), 8, 400)
def lattice_boltzmann(f, solid, tau=0.6):
    for k, c in enumerate(VELOCITIES):
        f[k] = roll(f[k], c, axis=(0, 1))
    bounced = f[:, solid][::-1]
    rho = f.sum(0)
    u = np.tensordot(VELOCITIES.T, f, 1) / rho
    cu = np.einsum("kd,dxy->kxy", VELOCITIES, u)
    equilibrium = WEIGHTS[:, None, None] * rho * (1 + 3 * cu + 4.5 * cu**2 - 1.5 * (u**2).sum(0))
    f -= (f - equilibrium) / tau
    f[:, solid] = bounced
    return rho, u


class Cavity:
    def __init__(self, rng, n):
        self.ez = rng.random((n, n))
        self.hx, self.hy = np.zeros((n, n - 1)), np.zeros((n - 1, n))
        self.time = 0.0

    def step(self, dt):
        self.hx -= dt * np.diff(self.ez, axis=1)
        self.hy += dt * np.diff(self.ez, axis=0)
        curl = np.diff(self.hy[:, 1:-1], axis=0) - np.diff(self.hx[1:-1], axis=1)
        self.ez[1:-1, 1:-1] += dt * curl
        self.ez[3, 3] += np.sin(2 * pi * self.time / 10)
        self.time += dt


@program(lambda rng, n: (Cavity(rng, n),), 10, 750)
def maxwell(cavity):
    for _ in range(3):
        cavity.step(0.5)
    return sum((field**2).sum() for field in (cavity.ez, cavity.hx, cavity.hy))
