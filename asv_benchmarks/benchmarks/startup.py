"""What a new process pays: the import, and each op's first call on the tuned path."""

from ._race import scaled

CALLS = {
    "percentile": "xops.median(x)",
    "percentile along an axis": "xops.median(x.reshape(40, -1), axis=0)",
    "polygamma": "xops.polygamma(2, x)",
    "dynamic_stitch": "xops.dynamic_stitch([order], [x])",
    "dynamic_partition": "xops.dynamic_partition(x, order % 4, 4)",
    "check_numerics": "xops.check_numerics(x)",
}


def timeraw_import():
    return "import xops", "import numpy"


class FirstCall:
    params, param_names = (list(CALLS), ["warm", "empty"]), ("op", "kernel cache")
    rounds, repeat, timeout = 1, 3, 300

    def timeraw_call(self, op, cache):
        """With a warm cache, asv's first repeat fills it and the median passes that one over."""
        setup = f"""
        import os, tempfile, numpy as np, xops
        if {cache == "empty"}:
            folder = tempfile.TemporaryDirectory()
            os.environ["NUMBA_CACHE_DIR"] = folder.name
        order = np.random.default_rng(0).permutation({scaled(4e6)})
        x = np.float32(order + 1)
        """
        return CALLS[op], setup
