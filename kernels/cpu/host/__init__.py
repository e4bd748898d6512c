"""Python that plans a call, prepares its job and launches the kernel. None of it is compiled."""
