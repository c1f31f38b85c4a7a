"""The same burst through two durable task queues, whose tasks do nothing. Prints messages a second."""

import sqlite3
import sys
import tempfile
import threading
import time

MESSAGE = "x" * 1000


def dbos(folder, handle):
    from dbos import DBOS

    with sqlite3.connect(f"{folder}/dbos.sqlite") as db:
        db.execute("pragma journal_mode=wal")
    DBOS(config={"name": "bench", "system_database_url": f"sqlite:///{folder}/dbos.sqlite", "log_level": "ERROR"})
    deliver = DBOS.workflow()(handle)
    DBOS.launch()
    queue = DBOS.register_queue("memos", polling_interval_sec=0.01)
    queue.enqueue(deliver, "warm-up").get_result()
    return lambda: queue.enqueue(deliver, MESSAGE)


def huey(folder, handle):
    from huey import SqliteHuey

    queue = SqliteHuey(filename=f"{folder}/huey.db", fsync=True)
    deliver = queue.task()(handle)
    queue.create_consumer(workers=1, periodic=False, initial_delay=0.001, max_delay=0.001, backoff=1.0).start()
    return lambda: deliver(MESSAGE)


def main(name, count):
    arrived = threading.Semaphore(0)

    def handle(message):
        if message == MESSAGE:
            arrived.release()

    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        send = {"dbos": dbos, "huey": huey}[name](folder, handle)
        started = time.perf_counter()
        for _ in range(count):
            send()
        for _ in range(count):
            arrived.acquire()
        print(count / (time.perf_counter() - started), flush=True)


if __name__ == "__main__":
    import os

    main(sys.argv[1], int(sys.argv[2]))
    os._exit(0)  # neither queue's threads are asked to stop
