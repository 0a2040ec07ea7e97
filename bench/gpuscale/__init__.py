"""Scaling studies of training jobs. A training script needs only `epoch`, `validation` and `setup`."""

from gpuscale.recorder import epoch, setup, validation

__all__ = ["epoch", "setup", "validation"]
