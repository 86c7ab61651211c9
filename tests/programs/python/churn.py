"""Calls and returns all the time, and makes and frees code. A comment lists what its line may call."""

import marshal


def even():
    return 0


def odd():
    return 1


def key(number):
    return even() if number else odd()  # even odd


def numbers():
    for _ in range(3):
        yield odd()  # odd


def relay():
    yield from numbers()  # numbers


class Point:
    def __init__(self):
        self.x = even()  # even

    def __del__(self):
        odd()  # odd


def descend(depth):
    return descend(depth - 1) if depth else even()  # descend even


def stored_code():
    """The function made_N is in the file <N>, and calls even or odd, as N is, on line N + 2."""
    blobs = []
    for n in range(10, 60):
        source = "\n" * n + f"def made_{n}():\n    for _ in range(9): {'odd' if n % 2 else 'even'}()"
        module = compile(source, f"<{n}>", "exec")
        blobs.append(marshal.dumps(module.co_consts[0]))
    return blobs


def main():
    blobs, function = stored_code(), type(main)
    print("ready", flush=True)
    while True:
        for blob in blobs:
            function(marshal.loads(blob), globals())()  # made
            sorted((0, 1, 0, 1), key=key)  # key
            sum(relay())  # relay
            Point()  # __init__ __del__
            descend(5)  # descend


main()  # main
