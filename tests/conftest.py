import pytest


def pytest_addoption(parser):
    parser.addoption("--backend", default="cpu", help="the backend that tests/agreement checks")
    parser.addoption(
        "--scale",
        default="normal",
        choices=["tiny", "normal", "real"],
        help="input sizes for tests/agreement: tiny for the CUDA simulator, real for a GPU",
    )


@pytest.fixture
def never_congested(monkeypatch):
    """Other tests run beside this one. On a busy machine, short jobs would stay on one thread."""
    from numbann.kernels.cpu.host import threads

    monkeypatch.setattr(threads.congestion, "holds_back", lambda work: False)


@pytest.fixture
def backend(request, never_congested):
    return request.config.getoption("--backend")


@pytest.fixture
def scale(request):
    return request.config.getoption("--scale")


@pytest.fixture
def short_chunks(monkeypatch):
    """The CPU backend takes a batch, or a validation set, in as many chunks as it can."""
    from numbann.kernels.cpu.host import jobs

    monkeypatch.setattr(jobs, "CHUNK_WORK", 1)
    monkeypatch.setattr(jobs, "VALIDATION_CHUNK_WORK", 1)
    jobs.split_training.cache_clear()
    yield
    jobs.split_training.cache_clear()
