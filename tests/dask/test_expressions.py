"""Dask reads `array.query-planning` at import, so with_expressions.py runs in its own process."""

from tests import processes


def test_with_expression_arrays():
    script = """
    import pytest
    sys.exit(pytest.main(["-q", "-p", "no:cacheprovider", "tests/dask/with_expressions.py"]))
    """
    processes.run(script, DASK_ARRAY__QUERY_PLANNING=True, XOPS_JIT="never")
