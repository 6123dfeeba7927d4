"""Threads that wait for ever, each in another way."""

import concurrent.futures
import queue
import threading
import time


def stuck():
    lock = threading.Lock()
    with lock, lock:
        pass


def limited():
    threading.Semaphore(0).acquire()


def consumer():
    queue.Queue().get()


def simple_consumer():
    queue.SimpleQueue().get()


def notified():
    threading.Event().wait()


def joiner(thread):
    thread.join()


pool = concurrent.futures.ThreadPoolExecutor(4)
pool.submit(stuck)
list(pool.map(time.sleep, [0.1] * 3))
for target in (limited, consumer, simple_consumer, notified):
    last = threading.Thread(target=target)
    last.start()
joiner(last)
