"""Two network namespaces with a delay between them. It needs root, on Linux.

Many kernels lack `tc netem`, so this process holds each packet back itself. The namespaces have no
names and no link to the machine's own, and they end with the processes in them.
"""

import collections
import contextlib
import ctypes
import fcntl
import os
import select
import struct
import subprocess
import time
from collections.abc import Sequence

NEAR, FAR = "192.0.2.1", "192.0.2.2"  # from a range that is reserved for examples
MTU = 65_000  # large, so that relaying takes little of the processors that the workers use
CLONE_NEWNET, TUNSETIFF, BARE_IP_PACKETS = 0x40000000, 0x400454CA, 0x1001  # from Linux's headers


def _enter_new_namespace(own: str, peer: str) -> int:
    """Move this thread to a namespace that has one link. Return the file of its packets."""
    if ctypes.CDLL(None, use_errno=True).unshare(CLONE_NEWNET):
        raise OSError(ctypes.get_errno(), "Making a network namespace needs root")
    tunnel = os.open("/dev/net/tun", os.O_RDWR | os.O_NONBLOCK)
    fcntl.ioctl(tunnel, TUNSETIFF, struct.pack("16sH22x", b"delayed", BARE_IP_PACKETS))
    for change in "link set lo up", f"link set delayed mtu {MTU} up":
        subprocess.run(["ip", *change.split()], check=True)
    subprocess.run(["ip", "address", "add", own, "peer", peer, "dev", "delayed"], check=True)
    return tunnel


def run_near(command: Sequence[str], seconds: float) -> int:
    """Run a command at NEAR, with one more argument: the path of FAR's namespace, for `nsenter`.

    A packet takes `seconds` each way. Return the exit status. The caller is left at NEAR.
    """
    far = _enter_new_namespace(FAR, NEAR)
    far_namespace = os.open("/proc/thread-self/ns/net", os.O_RDONLY)
    near = _enter_new_namespace(NEAR, FAR)
    in_flight = collections.deque[tuple[float, int, bytes]]()  # when it arrives, and where
    with subprocess.Popen([*command, f"/proc/{os.getpid()}/fd/{far_namespace}"]) as child:
        while child.poll() is None:
            patience = max(in_flight[0][0] - time.monotonic(), 0) if in_flight else 0.1
            for source in select.select([near, far], [], [], patience)[0]:
                target = far if source == near else near
                with contextlib.suppress(BlockingIOError):
                    while packet := os.read(source, MTU):
                        in_flight.append((time.monotonic() + seconds, target, packet))
            while in_flight and in_flight[0][0] <= time.monotonic():
                os.write(*in_flight.popleft()[1:])
    return child.returncode
