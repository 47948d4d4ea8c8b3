"""A spare stack for each thread, without which faulthandler cannot report a stack overflow outside the main thread."""

import ctypes
import sys
import threading

_SIZE = 64 * 1024


class _StackT(ctypes.Structure):
    _fields_ = (("ss_sp", ctypes.c_void_p), ("ss_flags", ctypes.c_int), ("ss_size", ctypes.c_size_t))


_libc = ctypes.CDLL(None)
_local = threading.local()  # frees the stack when its thread ends


def give_thread_a_signal_stack() -> None:
    if sys.platform == "linux":  # the layout above is Linux's
        _local.stack = ctypes.create_string_buffer(_SIZE)
        _libc.sigaltstack(ctypes.byref(_StackT(ctypes.addressof(_local.stack), 0, _SIZE)), None)
