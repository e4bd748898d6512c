import pytest


@pytest.fixture(scope="session")
def dask_cluster(tmp_path_factory):
    """A client of two worker processes on loopback. Use `joblib.parallel_config("dask")`."""
    import dask
    from distributed import Client, LocalCluster

    with (
        dask.config.set({"temporary-directory": str(tmp_path_factory.mktemp("dask"))}),
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            # With no dashboard the scheduler still serves health checks: on any free port.
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
        ) as cluster,
        Client(cluster) as client,
    ):
        yield client


@pytest.fixture(params=["cpu", "numpy"])
def host_backend(request):
    """Each backend that needs no GPU."""
    return request.param
