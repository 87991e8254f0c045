"""Finding an op's declaration, and asking it what a call would give."""

from collections.abc import Callable
from typing import Any

from xops._core.op import OPS, Op
from xops.spec import DomainError, DTypeError


def list_ops() -> list[str]:
    """Return the names of all ops.

    Returns
    -------
    list of str
        In alphabetical order, and without synonyms.

    See Also
    --------
    get_op : The declaration of one op.

    Examples
    --------
    >>> import xops
    >>> "nanmedian" in xops.list_ops()
    True
    """
    return sorted({op.name for op in OPS.values()})


def get_op(name: str) -> Op[Any]:
    """Return the declaration of an op.

    Parameters
    ----------
    name : str
        The op's name, or one of its synonyms.

    Returns
    -------
    Op
        It has `name`, `synonyms`, `function`, and `inputs` with the dtypes that each allows. Its
        `shape_function` and `dtype_rule` take the op's own arguments, arrays as `ArraySpec`s.

    Raises
    ------
    DomainError
        If there is no such op. The message suggests the closest name.

    See Also
    --------
    list_ops : The names of all ops.
    infer : The shape and dtype of a result together.

    Examples
    --------
    >>> import xops
    >>> op = xops.get_op("median")
    >>> x = xops.ArraySpec((3, 4), "int16")
    >>> op.shape_function(x, axis=0), op.dtype_rule(x)
    ((4,), 'float64')
    """
    if isinstance(name, str) and name in OPS:
        return OPS[name]
    from difflib import get_close_matches

    (closest,) = get_close_matches(str(name), OPS, n=1, cutoff=0)
    raise DomainError(f"get_op: there is no op named {name!r}; the closest is {closest!r}")


def infer(op: str | Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Return the shape and dtype of an op's result, without running it or reading lazy data.

    Parameters
    ----------
    op : callable or str
        An xops function, a formula made by `elementwise`, or the name of an op.
    *args, **kwargs
        The op's own arguments. Any array may be replaced by an `ArraySpec`.

    Returns
    -------
    ArraySpec
        Or a list of them for a partition, and a dict by variable for a Dataset. A size is None if
        it depends on values that were not given.

    Raises
    ------
    XopsError
        Whatever the call would raise, as far as these arguments show it.

    See Also
    --------
    get_op : The declaration that this follows.

    Examples
    --------
    >>> import xops
    >>> xops.infer(xops.percentile, xops.ArraySpec((None, 4), "int8"), [25, 75], axis=1)
    ArraySpec(shape=(2, None), dtype='float64')
    """
    declared = get_op(op) if isinstance(op, str) else getattr(op, "op", op)
    if not isinstance(declared, Op):
        raise DTypeError(f"infer: op is {op!r}; it must be an xops function or the name of one")
    return declared.infer(declared.bind(*args, **kwargs))
