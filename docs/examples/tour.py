"""A tour of xops on an elevation model.

One function guards the data, stretches its contrast, splits it into height bands and puts it
together again, and fits gamma distributions. It runs on NumPy, Dask and CuPy, and is then timed
beside the same steps in NumPy and SciPy.
"""

import argparse
import importlib.util
import math
import sys
import timeit
from functools import partial

import dask
import dask.array as da
import numpy as np
from array_api_compat import array_namespace
from matplotlib import cbook
from matplotlib.figure import Figure
from scipy import special, stats

import xops

BANDS = 4
PATCH = 4  # pixels along the side of a square that gets a gamma distribution of its own


def survey(heights, ops=xops):
    """The whole analysis, for an array of any library."""
    heights = guard(heights, ops)
    return {
        "stretched": stretch(heights, ops),
        "relief": relief_within_bands(heights, ops),
        **gamma_fits(heights, ops),
    }


def guard(heights, ops):
    return ops.check_numerics(heights, "heights")


def stretch(heights, ops):
    """The 2nd to 98th percentile, mapped to 0 to 1."""
    low, high = ops.percentile(heights, [2, 98])
    return ((heights - low) / (high - low + 1e-12)).clip(0, 1)


def relief_within_bands(heights, ops):
    """Each pixel's height above the median of its band. The bands are equally populous."""
    xp, flat = array_namespace(heights), heights.reshape(-1)
    borders = ops.percentile(flat, np.linspace(0, 100, BANDS + 1)[1:-1])
    band = sum((flat > border).astype("int8") for border in borders)
    parts = ops.dynamic_partition(flat, band, BANDS)
    places = ops.dynamic_partition(xp.arange(flat.size), band, BANDS)
    centered = [part - ops.median(part) for part in parts]
    return ops.dynamic_stitch(places, centered, size=flat.size).reshape(heights.shape)


def gamma_fits(heights, ops):
    """A gamma distribution for the height above a base line, overall and in each patch."""
    xp = array_namespace(heights)
    above = heights - base_line(heights)
    mean, mean_log = patch_means(above), patch_means(xp.log(above))
    shape = gamma_shape(xp, mean.mean(), mean_log.mean(), ops)
    return {
        "shape": shape,
        "scale": mean.mean() / shape,
        "local shape": gamma_shape(xp, mean, mean_log, ops),
    }


def base_line(heights):
    return heights.min() - 1


def patch_means(x):
    rows = sum(x[start::PATCH] for start in range(PATCH))
    return sum(rows[:, start::PATCH] for start in range(PATCH)) / PATCH**2


def gamma_shape(xp, mean, mean_log, ops):
    """The most likely shape k, which solves log k - digamma(k) = gap, by Newton's method."""
    gap = xp.maximum(xp.log(mean) - mean_log, 1e-6)  # level ground would have no finite answer
    k = (3 - gap + xp.sqrt((gap - 3) ** 2 + 24 * gap)) / (12 * gap)
    for _ in range(3):
        k = k - (xp.log(k) - ops.digamma(k) - gap) / (1 / k - ops.polygamma(1, k))
    return k


class Usual:
    """The same ops as one would write them in NumPy and SciPy."""

    percentile = staticmethod(np.percentile)
    digamma = special.digamma
    polygamma = staticmethod(special.polygamma)

    @staticmethod
    def median(x):
        return np.median(x) if x.size else np.nan

    @staticmethod
    def check_numerics(x, message):
        if not np.isfinite(x).all():
            raise FloatingPointError(message)
        return x

    @staticmethod
    def dynamic_partition(data, partitions, count):
        return [data[partitions == k] for k in range(count)]

    @staticmethod
    def dynamic_stitch(indices, data, size):
        out = np.zeros(size)
        for places, values in zip(indices, data, strict=True):
            out[places] = values
        return out


def load(path):
    """A float64 map whose sides are whole numbers of patches."""
    if path is None:
        heights = cbook.get_sample_data("jacksboro_fault_dem.npz")["elevation"]
    else:
        heights = np.load(path)
    if np.ndim(heights) != 2 or min(heights.shape) < PATCH or heights.dtype.kind not in "iuf":
        raise ValueError(f"{path} must hold a 2-D array of real numbers, {PATCH} x {PATCH} or more")
    rows, columns = (size - size % PATCH for size in heights.shape)
    return heights[:rows, :columns].astype("float64")


def compare_libraries(heights, results):
    lazy = da.from_array(heights, chunks=(PATCH * math.ceil(len(heights) / PATCH / 3), -1))
    others = {"Dask": dask.compute(survey(lazy))[0]}
    if (
        importlib.util.find_spec("cupy")
        and (cupy := importlib.import_module("cupy")).is_available()
    ):
        others["CuPy"] = {name: x.get() for name, x in survey(cupy.asarray(heights)).items()}
    for library, found in others.items():
        for name, expected in results.items():
            np.testing.assert_allclose(found[name], expected, rtol=1e-6, atol=1e-9, err_msg=name)
        print(f"{library} agrees with NumPy")


def draw(heights, results, path):
    figure = Figure(figsize=(11, 8), layout="constrained")
    *maps, histogram = figure.subplots(2, 2).flat
    pictures = {
        "Stretched from the 2nd to the 98th percentile": (results["stretched"], "gray"),
        "Height above the median of its band": (results["relief"], "cividis"),
        "Evenness: log10 of the local gamma shape": (np.log10(results["local shape"]), "viridis"),
    }
    for axes, (title, (image, colors)) in zip(maps, pictures.items(), strict=True):
        figure.colorbar(axes.imshow(image, cmap=colors), shrink=0.8)
        axes.set(title=title, xticks=[], yticks=[])
    _, edges, _ = histogram.hist(heights.ravel(), 60, density=True, color="0.75")
    fit = stats.gamma(results["shape"], base_line(heights), results["scale"])
    histogram.plot(edges, fit.pdf(edges))
    histogram.set(title=f"Gamma fit, shape {results['shape']:.2f}", xlabel="height", yticks=[])
    figure.savefig(path, dpi=90)
    print(f"Saved {path}")


def race(heights, pixels):
    tiled = np.tile(heights, (math.ceil(pixels / heights.size), 1))
    print(f"\n{f'{tiled.size:,} pixels':<22}{'xops':>10}{'NumPy, SciPy':>16}")
    for step in guard, stretch, relief_within_bands, gamma_fits, survey:
        ours, theirs = (
            min(timeit.repeat(partial(step, tiled, ops), number=1, repeat=3))
            for ops in (xops, Usual)
        )
        print(
            f"{step.__name__:<22}{ours * 1e3:7.1f} ms{theirs * 1e3:13.1f} ms{theirs / ours:7.1f}x"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", nargs="?", help="a 2-D .npy file; by default matplotlib's sample")
    parser.add_argument("--picture", default="tour.png", help="where to save the picture")
    parser.add_argument("--pixels", type=float, default=8e6, help="how many to time the steps on")
    options = parser.parse_args()
    try:
        heights = xops.print_variable(load(options.file), "heights")
        results = survey(heights)
    except (OSError, ValueError, xops.NumericsError) as error:
        sys.exit(str(error))
    print(f"\nGamma fit: shape {results['shape']:.4f}, scale {results['scale']:.4f}")
    compare_libraries(heights, results)
    draw(heights, results, options.picture)
    race(heights, options.pixels)


if __name__ == "__main__":
    main()
