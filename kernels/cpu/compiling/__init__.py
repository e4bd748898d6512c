"""How kernels, passes and routines become machine code, and how they call each other."""
