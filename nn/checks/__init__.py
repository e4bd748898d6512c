"""Checks what users give, and turns it into what the kernels take."""
