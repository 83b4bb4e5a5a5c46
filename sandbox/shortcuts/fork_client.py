"""Has a fork server run Python with this process's arguments, environment, folder and streams."""

import marshal
import os
import socket
import sys

if __name__ == "__main__":
    with socket.socket(socket.AF_UNIX) as server:
        server.connect(sys.argv[1])
        socket.send_fds(server, [b"."], [0, 1, 2])
        folder = os.getcwd()  # noqa: PTH109  (importing pathlib would double the start-up time)
        server.sendall(marshal.dumps((sys.argv[2:], dict(os.environ), folder)))
        status = server.recv(1)
    sys.exit(status[0] if status else "The forked Python ended without an exit status.")
