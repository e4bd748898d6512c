import os

from numbann.kernels.cuda import toolkit

# JAX would take three quarters of the card's memory at its first call.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


def pytest_benchmark_update_machine_info(config, machine_info):
    device = None if toolkit.simulated() else toolkit.library().get_current_device()
    machine_info["gpu"] = "The simulator (these times mean nothing)" if not device else device.name
