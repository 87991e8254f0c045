import pytest

from tests.backends import CONTRACT_BACKENDS
from xops._backends import tuning


@pytest.fixture(params=CONTRACT_BACKENDS)
def backend(request):
    """Each array library in turn, also read from files, and with its kernels compiled."""
    backend = CONTRACT_BACKENDS[request.param].require()
    with tuning.force(**dict(backend.forces)):
        yield backend
