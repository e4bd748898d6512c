"""Training by gradients: one network's fit, and the driver of any number of members."""

from numbann.training.fit import History

__all__ = ["History"]  # where pickles find it
