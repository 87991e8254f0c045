from xops._fusion import Formula, specialize


def is_fused(ctx, formula, *arrays, dtype):
    """Whether these NumPy or CuPy arrays get a compiled kernel rather than plain calls."""
    fresh = Formula(formula.function, formula.fastmath)
    specialize(ctx, fresh, *arrays, dtype=dtype)
    return any(fresh.kernels.values())
