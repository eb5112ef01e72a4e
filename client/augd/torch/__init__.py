"""PyTorch: dataset wrappers that send several samples at a time, and prediction.

Like every adapter, it imports only augd's public names and `_for_adapters`.
"""

from ._collation import collate
from ._dataset import AugmentedDataset
from ._iterable import AugmentedIterable
from ._prediction import predict

__all__ = ["AugmentedDataset", "AugmentedIterable", "collate", "predict"]

AugmentedDataset.__module__ = AugmentedIterable.__module__ = collate.__module__ = (
    __name__  # which users' pickles then name
)
