"""threads.py LIBRARY [crash]: parks threads at the lines with a comment. LIBRARY is layers.c."""

import ctypes
import sys
import threading

c = ctypes.CDLL(sys.argv[1])
c_with_gil = ctypes.PyDLL(sys.argv[1])
Callback = ctypes.CFUNCTYPE(None)


class Trip:
    def leave(self):
        c.outer_c(Callback(self.turn))  # leave

    def turn(self):
        def arrive():
            c.park()  # arrive

        c.inner_c(Callback(arrive))  # turn


class Größe:
    def __init__(self, is_last):
        if is_last:
            c.park()  # __init__


def 数える():
    for number in range(100):  # enough for the call to be specialised
        yield Größe(number == 99)  # 数える


async def inner_task():
    list(数える())  # inner_task


async def outer_task():
    await inner_task()  # outer_task


def drive():
    outer_task().send(None)  # drive


def catch():
    try:
        yield
    except KeyError:
        c.park()  # catch


def delegate():
    yield from catch()  # delegate


def throw():
    generator = delegate()
    next(generator)
    generator.throw(KeyError)  # throw


def descend(depth=200):
    return descend(depth - 1) if depth else c.park()  # descend


def called_back():
    c.park()  # called_back


def main():
    threading.stack_size(1 << 19)
    jobs = {"trip": Trip().leave, "tâche 😀": drive, "thrower": throw, "diver": descend}
    for name, job in jobs.items():
        thread = threading.Thread(target=job, name=name)
        thread.start()
    vars(thread)  # this one's attributes move to a dict
    callback = Callback(called_back)
    c.start_foreign(callback)
    c.start_foreign(None)
    c.await_parked(len(jobs) + 2)
    c_with_gil.announce("crash" in sys.argv)  # main


main()  # <module>
