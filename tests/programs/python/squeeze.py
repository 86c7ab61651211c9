"""One thread compresses for ever, through C, while another sleeps."""

import ctypes
import os
import threading

zlib = ctypes.CDLL("libz.so.1")


def squeeze(data):
    size = ctypes.c_ulong(2 * len(data))
    zlib.compress2(ctypes.create_string_buffer(size.value), ctypes.byref(size), data, len(data), 9)  # squeeze


def doze():
    print("ready", flush=True)
    threading.Event().wait()


threading.Thread(target=doze, name="dozer", daemon=True).start()
data = os.urandom(1 << 20)
while True:
    squeeze(data)
