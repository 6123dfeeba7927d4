def inner(n):
    return n * 31


def middle(n):
    return inner(n) + inner(n + 1)


def outer():
    while True:
        middle(7)


print("ready", flush=True)
outer()
