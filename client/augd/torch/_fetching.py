"""What a dataset can learn, from the stack, of the DataLoader that calls it.

PyTorch tells a dataset neither which collate function comes next nor where a stream's batch ends. Every answer for a
caller that is not recognised is the cautious one, so a change in PyTorch can cost speed but not correctness.
"""

import multiprocessing
import threading
from types import FrameType

from torch.utils.data import Subset, get_worker_info
from torch.utils.data._utils.collate import default_collate_fn_map

_SUBSET = Subset.__getitems__.__code__
_KNOWN_COLLATORS = ("torch.", "monai.", "augd.")


def in_worker_process() -> bool:
    """Workers that are threads, as MONAI's can be, set the worker info of the consumer's own process."""
    return get_worker_info() is not None and multiprocessing.current_process().daemon


def still_to_fetch(caller: FrameType | None) -> int:
    """How many samples `caller` is sure to take from a stream before anything else runs, counting the present one."""
    names = caller.f_locals if caller is not None and _is_fetch(caller) else {}
    wanted, taken = names.get("possibly_batched_index"), names.get("data")
    return max(1, len(wanted) - len(taken)) if isinstance(wanted, list) and isinstance(taken, list) else 1


def stock_fetch(caller: FrameType | None, *functions: object) -> FrameType | None:
    """The loader's frame, if only one of these collate functions will see the samples that `caller` asks for."""
    while caller is not None and caller.f_code is _SUBSET:
        caller = caller.f_back
    if caller is None or not _is_fetch(caller):
        return None
    function = getattr(caller.f_locals.get("self"), "collate_fn", None)
    return caller if id(function) in map(id, functions) and has_stock_collators() else None


def has_stock_collators() -> bool:
    """Whether no function of the user's is registered with torch's collate function."""
    for collator in default_collate_fn_map.values():
        if not str(getattr(collator, "__module__", "")).startswith(_KNOWN_COLLATORS):
            return False
    return True


def sends_to_consumer(fetch: FrameType) -> bool:
    """Whether the collated batch is next pickled for another process, with no code in between."""
    is_stock_worker = fetch.f_back is not None and _is(fetch.f_back, "torch.utils.data._utils.worker", "_worker_loop")
    return _is_fetch(fetch) and is_stock_worker and threading.current_thread() is threading.main_thread()


def sets_up_worker(caller: FrameType) -> bool:
    """Whether `caller` is a loader's `worker_init_fn`, or is called by it."""
    frame = caller.f_back if get_worker_info() is not None else None
    while frame is not None and frame.f_code.co_name != "_worker_loop":
        frame = frame.f_back
    return frame is not None and frame.f_locals.get("fetcher") is None


def _is_fetch(frame: FrameType) -> bool:
    return _is(frame, "torch.utils.data._utils.fetch", "fetch")


def _is(frame: FrameType, module: str, function: str) -> bool:
    return frame.f_code.co_name == function and frame.f_globals.get("__name__") == module
