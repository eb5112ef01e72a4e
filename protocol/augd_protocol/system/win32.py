"""The Windows calls that Python lacks: files and memory that only their owner may open, and memory opened by name."""

import ctypes
import functools
import os
import sys
import time
import weakref
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
import numpy.typing as npt

assert sys.platform == "win32"

import msvcrt
from ctypes import byref, c_size_t
from ctypes.wintypes import BOOL, DWORD, HANDLE, LPCWSTR, LPVOID, LPWSTR, WORD

T = TypeVar("T")

NAME_BYTES = 16
_NO_HANDLE, _THIS_PROCESS_TOKEN = HANDLE(-1).value, HANDLE(-4)
_TOKEN_USER = _OWNER_INFORMATION = _SDDL_REVISION = 1
_GENERIC_READ, _GENERIC_WRITE, _APPEND_ONLY = 0x80000000, 0x40000000, 0x00120084
_SHARE_ALL, _NORMAL_FILE = 7, 0x80
_CREATE_NEW, _OPEN_EXISTING, _OPEN_ALWAYS = 1, 3, 4
_PAGE_READWRITE, _MAP_WRITE, _MAP_READ, _COMMITTED = 4, 2, 4, 0x1000
_PAGE_WRITECOPY, _MAP_COPY = 8, 1
_PAUSES = (0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1)


def _function(library: str, name: str, result: Any, *arguments: Any) -> Any:
    """It raises OSError when it fails."""

    def check(value: Any, *_: Any) -> Any:
        if not value or value == _NO_HANDLE:
            raise ctypes.WinError(ctypes.get_last_error())
        return value

    function = ctypes.WinDLL(library, use_last_error=True)[name]
    function.restype, function.argtypes, function.errcheck = result, arguments, check
    return function


_kernel, _security = functools.partial(_function, "kernel32"), functools.partial(_function, "advapi32")
_close = _kernel("CloseHandle", BOOL, HANDLE)
_create_file = _kernel("CreateFileW", HANDLE, LPCWSTR, DWORD, DWORD, LPVOID, DWORD, DWORD, HANDLE)
_create_folder = _kernel("CreateDirectoryW", BOOL, LPCWSTR, LPVOID)
_create_mapping = _kernel("CreateFileMappingW", HANDLE, HANDLE, LPVOID, DWORD, DWORD, DWORD, LPCWSTR)
_open_mapping = _kernel("OpenFileMappingW", HANDLE, DWORD, BOOL, LPCWSTR)
_map = _kernel("MapViewOfFile", LPVOID, HANDLE, DWORD, DWORD, DWORD, c_size_t)
_unmap = _kernel("UnmapViewOfFile", BOOL, LPVOID)
_query = _kernel("VirtualQuery", c_size_t, LPVOID, LPVOID, c_size_t)
_token_information = _security("GetTokenInformation", BOOL, HANDLE, DWORD, LPVOID, DWORD, LPVOID)
_file_security = _security("GetFileSecurityW", BOOL, LPCWSTR, DWORD, LPVOID, DWORD, LPVOID)
_descriptor_owner = _security("GetSecurityDescriptorOwner", BOOL, LPVOID, LPVOID, LPVOID)
_sid_to_text = _security("ConvertSidToStringSidW", BOOL, LPVOID, LPVOID)
_parse_sddl = _security("ConvertStringSecurityDescriptorToSecurityDescriptorW", BOOL, LPCWSTR, DWORD, LPVOID, LPVOID)


class _SecurityAttributes(ctypes.Structure):
    _fields_ = (("length", DWORD), ("descriptor", LPVOID), ("inherit", BOOL))


class _MemoryInformation(ctypes.Structure):
    _fields_ = (
        *(("base", LPVOID), ("allocation", LPVOID), ("first_protection", DWORD), ("partition", WORD)),
        *(("size", c_size_t), ("state", DWORD), ("protection", DWORD), ("type", DWORD)),
    )


def _text_of(sid: LPVOID) -> str:
    text = LPWSTR()
    _sid_to_text(sid, byref(text))
    found = text.value or ""
    ctypes.WinDLL("kernel32").LocalFree(text)
    return found


@functools.cache
def current_user() -> str:
    answer = ctypes.create_string_buffer(256)
    _token_information(_THIS_PROCESS_TOKEN, _TOKEN_USER, answer, len(answer), byref(DWORD()))
    return _text_of(LPVOID.from_buffer(answer))


def owner_of(path: str | os.PathLike[str]) -> str | None:
    descriptor, owner = ctypes.create_string_buffer(256), LPVOID()
    _file_security(os.fspath(path), _OWNER_INFORMATION, descriptor, len(descriptor), byref(DWORD()))
    _descriptor_owner(descriptor, byref(owner), byref(BOOL()))
    return _text_of(owner) if owner else None


@functools.cache
def _owner_only(inheritance: str = "") -> Any:
    """The owner is named, since what an elevated program makes would otherwise belong to all administrators."""
    user, descriptor = current_user(), LPVOID()
    rights = f"O:{user}D:P(A;{inheritance};GA;;;{user})(A;{inheritance};GA;;;SY)"
    _parse_sddl(rights, _SDDL_REVISION, byref(descriptor), None)
    return byref(_SecurityAttributes(ctypes.sizeof(_SecurityAttributes), descriptor, False))


def create_private_folder(folder: os.PathLike[str]) -> None:
    """What is made inside it inherits its access list."""
    _create_folder(os.fspath(folder), _owner_only("OICI"))


def opener(path: str | os.PathLike[str], flags: int) -> int:
    """For `open` in the modes r, x and a. A new file is its owner's alone, and any file may be deleted while open."""
    if flags & os.O_APPEND:
        access, creation = _APPEND_ONLY, _OPEN_ALWAYS
    else:
        access, creation = (_GENERIC_WRITE, _CREATE_NEW) if flags & os.O_EXCL else (_GENERIC_READ, _OPEN_EXISTING)
    try:
        handle = _create_file(os.fspath(path), access, _SHARE_ALL, _owner_only(), creation, _NORMAL_FILE, None)
    except OSError as error:
        error.filename = os.fspath(path)
        raise
    return msvcrt.open_osfhandle(handle, os.O_NOINHERIT)


def patiently(step: Callable[[], T]) -> T:
    """A file is denied for a moment while it is being replaced or deleted, or while a virus scanner reads it."""
    for pause in _PAUSES:
        try:
            return step()
        except PermissionError:
            time.sleep(pause)
    return step()


class Section:
    """Memory that any of this user's processes can open by its random name. It cannot change its size.

    The name lasts while some process has a Section, and the memory while one has that or a view.
    """

    def __init__(self, name: bytes, handle: int) -> None:
        self.name = name
        self.handle = handle
        self.close = weakref.finalize(self, _close, handle)
        self.close.atexit = False

    @classmethod
    def create(cls, size: int) -> "Section":
        """Windows commits the whole size now, so no later write can fail."""
        name = os.urandom(NAME_BYTES)
        handle = _create_mapping(_NO_HANDLE, _owner_only(), _PAGE_READWRITE, *divmod(size, 2**32), _path_of(name))
        return cls(name, handle)

    @classmethod
    def open(cls, name: bytes, *, writable: bool) -> "Section":
        """Not through the mmap module, which would create a missing one, full of zeros."""
        return cls(name, _open_mapping(_MAP_WRITE if writable else _MAP_READ, False, _path_of(name)))

    def view(self, *, writable: bool) -> npt.NDArray[np.uint8]:
        """All of its pages. They stay mapped for as long as the array or any view of it."""
        return np.asarray(_View(_map(self.handle, _MAP_WRITE if writable else _MAP_READ, 0, 0, 0), writable))

    def private_view(self) -> npt.NDArray[np.uint8]:
        """As `view`, but a write copies its page. Windows commits room for all of them now."""
        return np.asarray(_View(_map(self.handle, _MAP_COPY, 0, 0, 0), True))


def awaits_first_write(start: int, stop: int) -> bool:
    """Whether all of these addresses in a private view are unwritten. A page's protection changes as it is copied."""
    pages = _pages_from(start)
    return bool(pages.protection == _PAGE_WRITECOPY and pages.base + pages.size >= stop)


def _pages_from(address: int) -> _MemoryInformation:
    """The run of pages that are like the one at `address`."""
    pages = _MemoryInformation()
    _query(address, byref(pages), ctypes.sizeof(pages))
    return pages


def _path_of(name: bytes) -> str:
    return f"Local\\augd-{name.hex()}"


class _View:
    def __init__(self, address: int, writable: bool) -> None:
        # Not at exit, when another thread may still be using it.
        weakref.finalize(self, _unmap, address).atexit = False
        pages = _pages_from(address)
        if pages.state != _COMMITTED:  # touching them would be a crash
            raise OSError("its pages are only reserved")
        data = address, not writable
        self.__array_interface__ = {"version": 3, "typestr": "|u1", "shape": (pages.size,), "data": data}
