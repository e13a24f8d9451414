"""Image processing."""

import numpy as np

from .registry import program


def grey(rng, n):
    return (rng.integers(0, 256, (n, n + 4), dtype=np.uint8),)


def correlate(image, kernel):
    padded = np.pad(image, len(kernel) // 2, mode="reflect")
    out = np.zeros(image.shape, np.float32)
    for (i, j), weight in np.ndenumerate(kernel):
        if weight:
            out += weight * padded[i : i + image.shape[0], j : j + image.shape[1]]
    return out


@program(grey, 12, 1200)
def sobel(image):
    kernel = np.float32([[-1, 0, 1], [-2, 0, 2], [-1, 0, 1]])
    gx, gy = correlate(image, kernel), correlate(image, kernel.T)
    edges = np.hypot(gx, gy)
    edges[edges < 100.5] = 0
    return edges / edges.max(), np.degrees(np.arctan2(gy, gx))


@program(grey, 16, 1700)
def equalise_and_otsu(image):
    counts, _ = np.histogram(image, bins=256, range=(0, 256))
    below = counts.cumsum()
    table = (255 * below / below[-1]).astype(np.uint8)
    moment = np.cumsum(counts * np.arange(256.0))
    spread = (moment[-1] * below / image.size - moment) ** 2 / (below * (image.size - below) + 1)
    return table[image], image > np.argmax(spread)


@program(grey, 12, 600)
def rotate(image, angle=0.3):
    h, w = image.shape
    y, x = np.mgrid[:h, :w] - np.array([h / 2, w / 2])[:, None, None]
    u = np.clip(np.cos(angle) * x - np.sin(angle) * y + w / 2, 0, w - 1.001)
    v = np.clip(np.sin(angle) * x + np.cos(angle) * y + h / 2, 0, h - 1.001)
    i, j = v.astype(int), u.astype(int)
    a, b = v - i, u - j
    top = (1 - b) * image[i, j] + b * image[i, j + 1]
    bottom = (1 - b) * image[i + 1, j] + b * image[i + 1, j + 1]
    return (1 - a) * top + a * bottom


@program(grey, 10, 450)
def median_filter(image):
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(image, 1, "edge"), (3, 3))
    return np.median(windows, axis=(2, 3)).astype(image.dtype)


@program(grey, 12, 1200)
def adaptive_threshold(image, k=5):
    total = np.pad(image.astype(np.int64).cumsum(0).cumsum(1), ((1, 0), (1, 0)))
    box = total[k:, k:] - total[:-k, k:] - total[k:, :-k] + total[:-k, :-k]
    return np.where(image[2:-2, 2:-2] > box // k**2, 255, 0).astype("uint8")


@program(lambda rng, n: (rng.random((n, n, 3), np.float32),), 8, 500)
def hue_saturation(rgb):
    value, span = rgb.max(-1), np.ptp(rgb, axis=-1)
    r, g, b = np.moveaxis(rgb, -1, 0)
    hue = np.select(
        [value == r, value == g], [(g - b) / span, 2 + (b - r) / span], 4 + (r - g) / span
    )
    return np.dstack((hue / 6 % 1, span / value, value))


@program(lambda rng, n: (rng.uniform(-2, 1, n), rng.uniform(-1, 1, n)), 8, 550)
def mandelbrot(re, im):
    c = re + 1j * im[:, None]
    z, counts = np.zeros_like(c), np.zeros(c.shape, int)
    for _ in range(6):
        alive = np.abs(z) <= 2
        z[alive] = z[alive] ** 2 + c[alive]
        counts += alive
    return counts
