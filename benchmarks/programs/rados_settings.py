"""Makes, configures and frees Ceph clients for some seconds. None of them connects to anything."""

import ctypes
import sys
import time

rados = ctypes.CDLL("librados.so.2")
client, text = ctypes.c_void_p(), ctypes.create_string_buffer(256)
end = time.process_time() + float(sys.argv[1])
while time.process_time() < end:
    rados.rados_create(ctypes.byref(client), None)
    for name in b"client_mount_timeout", b"ms_tcp_rcvbuf", b"debug_ms", b"log_max_recent":
        rados.rados_conf_set(client, name, b"5")
        rados.rados_conf_get(client, name, text, len(text))
    rados.rados_shutdown(client)
