"""Signals in one dimension."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from .registry import program


def tone(rng, n):
    return (np.sin(0.3 * np.arange(n)) + 0.5 * rng.standard_normal(n),)


@program(tone, 256, 1_200_000)
def welch(x, width=64):
    frames = sliding_window_view(x, width)[:: width // 2]
    frames = (frames - frames.mean(axis=1, keepdims=True)) * np.hanning(width)
    power = (np.abs(np.fft.rfft(frames)) ** 2).mean(axis=0)
    power[1:-1] *= 2
    return 10 * np.log10(power), np.fft.rfftfreq(width)[power.argmax()]


@program(tone, 128, 2**18)
def analytic_signal(x):
    spectrum = np.fft.fft(x)
    spectrum[len(x) // 2 + 1 :] = 0
    spectrum[1 : len(x) // 2] *= 2
    z = np.fft.ifft(spectrum)
    return abs(z), np.diff(np.unwrap(np.angle(z))) / (2 * np.pi)


@program(tone, 200, 1_200_000)
def lowpass_peaks(x, cutoff=0.08):
    taps = np.sinc(2 * cutoff * np.arange(-15, 16)) * np.hamming(31)
    y = np.convolve(x, taps / taps.sum(), mode="same")
    peaks = np.flatnonzero((y[1:-1] > y[:-2]) & (y[1:-1] > y[2:]) & (y[1:-1] > y.std())) + 1
    a, b, c = y[peaks - 1], y[peaks], y[peaks + 1]
    return peaks + 0.5 * (a - c) / (a - 2 * b + c)


@program(tone, 64, 2**20)
def haar_denoise(x, threshold=0.4):
    details = []
    for _ in range(3):
        x, detail = (x[::2] + x[1::2]) / 2**0.5, (x[::2] - x[1::2]) / 2**0.5
        details.append(np.sign(detail) * np.maximum(abs(detail) - threshold, 0))
    while details:
        detail = details.pop()
        finer = np.empty(2 * x.size)
        finer[::2], finer[1::2] = (x + detail) / 2**0.5, (x - detail) / 2**0.5
        x = finer
    return x


@program(lambda rng, n: (np.sort(100 * rng.random(n)), rng.standard_normal(n)), 30, 3000)
def lomb_scargle(t, y):
    w = np.linspace(0.1, 5, 100)[:, None]
    tau = np.arctan2(np.sin(2 * w * t).sum(1), np.cos(2 * w * t).sum(1))[:, None] / (2 * w)
    c, s = np.cos(w * (t - tau)), np.sin(w * (t - tau))
    y = y - y.mean()
    return 0.5 * ((c @ y) ** 2 / (c**2).sum(1) + (s @ y) ** 2 / (s**2).sum(1))


@program(lambda rng, n: (rng.standard_normal((n, 2)),), 3, 1000)
def kalman(measurements):
    f, h = np.eye(4) + 0.1 * np.eye(4, k=2), np.eye(2, 4)
    x, p, track = np.zeros(4), np.eye(4), []
    for z in measurements:
        x, p = f @ x, f @ p @ f.T + 0.01 * np.eye(4)
        gain = p @ h.T @ np.linalg.inv(h @ p @ h.T + np.eye(2))
        x = x + gain @ (z - h @ x)
        p = p - gain @ h @ p
        track.append(x[:2])
    return np.array(track), p
