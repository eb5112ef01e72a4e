"""PyTorch: a dataset wrapper that sends whole batches, and keys draws by epoch.

Like every adapter, it imports only augd's public names and `_seam`.
"""

from ._dataset import AugmentedDataset

__all__ = ["AugmentedDataset"]

AugmentedDataset.__module__ = __name__  # which users' pickles then name
