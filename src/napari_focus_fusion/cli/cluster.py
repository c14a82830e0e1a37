"""The connection to a dask cluster."""

from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager

from ..core.base.errors import FusionError
from .messages import say


@contextmanager
def connected(address: str | None) -> Iterator[None]:
    """Make the scheduler at `address` the one that computes lazy results. None changes nothing."""
    if address is None:
        yield
        return
    try:
        from distributed import Client, KilledWorker
    except ImportError as error:
        raise FusionError(
            '--scheduler needs another library: pip install "dask[distributed]"'
        ) from error
    try:
        # A default client stays the default though it fails to connect, and hangs later work.
        client = Client(address, set_as_default=False)
    except (OSError, ValueError) as error:
        raise FusionError(
            f"Cannot reach a dask scheduler at {address!r}: {error}. Check that it is running, "
            "and give an address such as tcp://HOST:8786."
        ) from error
    with client, client.as_current():
        if not client.nthreads():
            say(f"Waiting for a worker to join {address}.")
        try:
            yield
        except (KilledWorker, CancelledError) as error:
            raise FusionError(
                f"The cluster gave up: {error} Check its logs and the workers' memory."
            ) from error
