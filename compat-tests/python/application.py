"""An application on Apache's Python client, which wraps the C++ one: application.py NAME_SERVER.

It sends to the topic T and consumes it, refuses the body "poison" once, and runs until its input ends.
"""

import ctypes
import os
import sys

from rocketmq.client import ConsumeStatus, Message, Producer, PushConsumer
from rocketmq.exceptions import ffi_check
from rocketmq.ffi import _CSendResult, dll

refused = []


def message(body):
    made = Message("T")
    made.set_tags("A")
    made.set_body(body)
    return made


def send_batch(producer, bodies):
    """The package declares the C++ client's batches, but has no method for them."""
    batch = dll.CreateBatchMessage()
    for body in bodies:
        ffi_check(dll.AddMessage(batch, message(body)))
    ffi_check(dll.SendBatchMessage(producer._handle, batch, ctypes.pointer(_CSendResult())))


def consume(received):
    body = received.body.decode()
    os.write(sys.stdout.fileno(), f"GOT {body} {received.reconsume_times}\n".encode())
    if body == "poison" and not refused:
        refused.append(body)
        return ConsumeStatus.RECONSUME_LATER
    return ConsumeStatus.CONSUME_SUCCESS


def log_in(client):
    if key := os.environ.get("ROCKETMQ_ACCESS_KEY"):
        client.set_session_credentials(key, os.environ["ROCKETMQ_SECRET_KEY"], "LOCAL")


def main():
    consumer = PushConsumer("readers")
    consumer.set_namesrv_addr(sys.argv[1])
    consumer.set_instance_name("consumer")
    consumer.set_thread_count(2)
    consumer.subscribe("T", consume, "A")
    log_in(consumer)
    consumer.start()

    producer = Producer("writers", timeout=30_000)
    producer.set_namesrv_addr(sys.argv[1])
    log_in(producer)
    producer.start()
    producer.send_sync(message("sync"))
    producer.send_oneway(message("oneway"))
    send_batch(producer, ["batch-1", "batch-2"])
    # This comes last, since the client also sends back the rest of a pull after a refused message.
    producer.send_sync(message("poison"))
    sys.stdin.read()


main()
