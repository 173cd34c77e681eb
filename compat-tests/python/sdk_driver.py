"""An application on Apache's gRPC SDK that a test steers: sdk_driver.py ENDPOINTS.

It takes the commands of SdkDriver.java, and prints the same events.
"""

import functools
import os
import sys
import threading
import time

from rocketmq import (
    ClientConfiguration,
    ConsumeResult,
    Credentials,
    FilterExpression,
    Message,
    MessageListener,
    Producer,
    PushConsumer,
    SimpleConsumer,
    TransactionChecker,
    TransactionResolution,
)
from rocketmq.grpc_protocol import FilterType

credentials = Credentials(os.environ.get("ROCKETMQ_ACCESS_KEY"), os.environ.get("ROCKETMQ_SECRET_KEY"))
configuration = ClientConfiguration(sys.argv[1], credentials)


def emit(line):
    os.write(sys.stdout.fileno(), f"{line}\n".encode())


def report_failure(failure):
    emit(f"FAILED cause={'_'.join(str(failure).split())}")


def report(group, message):
    body = message.body.decode().strip()
    emit(
        f"GOT group={group} body={body} size={len(message.body)} tag={message.tag} keys={','.join(message.keys)} "
        f"properties={','.join(sorted(message.properties))} sequence={message.properties.get('SequenceId')} "
        f"messageGroup={message.message_group or ''} id={message.message_id} attempt={message.delivery_attempt} "
        f"at={time.time_ns() // 1_000_000}"
    )
    return body


class Checker(TransactionChecker):
    def check(self, message):
        return TransactionResolution.ROLLBACK if "key-rollback" in message.keys else TransactionResolution.COMMIT


class Listener(MessageListener):
    def __init__(self, group):
        self.group = group

    def consume(self, message):
        return ConsumeResult.FAILURE if report(self.group, message) == "poison" else ConsumeResult.SUCCESS


@functools.cache
def producer(topic):
    made = Producer(configuration, (topic,), checker=Checker())
    made.startup()
    return made


def send(words):
    message = Message()
    message.topic = words["topic"]
    message.body = words["body"].ljust(int(words.get("size", 1))).encode()
    message.tag = words.get("tag", "A")
    message.keys = f"key-{words['body']}"
    message.add_property("SequenceId", words.get("sequence", "0"))
    if "messageGroup" in words:
        message.message_group = words["messageGroup"]
    if "due" in words:
        message.delivery_timestamp = int(words["due"]) // 1000
    sender = producer(words["topic"])
    transaction = sender.begin_transaction() if "transaction" in words else None
    receipt = sender.send(message, transaction)
    if words.get("transaction") == "commit":
        transaction.commit()
    elif words.get("transaction") == "rollback":
        transaction.rollback()
    emit(f"SENT body={words['body']} status=SEND_OK id={receipt.message_id} handle={receipt.recall_handle}")


def recall(words):
    producer(words["topic"]).recall_message(words["topic"], words["handle"])


def subscription(words):
    if "sql" in words:
        return {words["topic"]: FilterExpression(words["sql"], FilterType.SQL)}
    return {words["topic"]: FilterExpression(words.get("tags", "*"))}


def push(words):
    PushConsumer(configuration, words["group"], Listener(words["group"]), subscription(words)).startup()


def receive_for_ever(consumer, group):
    while True:
        try:
            for message in consumer.receive(16, 15) or []:
                if report(group, message) == "again" and message.delivery_attempt == 1:
                    consumer.change_invisible_duration(message, 1)
                else:
                    consumer.ack(message)
        except Exception as failure:
            report_failure(failure)
            time.sleep(0.2)


def receive(words):
    consumer = SimpleConsumer(configuration, words["group"], subscription(words), await_duration=5)
    consumer.startup()
    threading.Thread(target=receive_for_ever, args=(consumer, words["group"])).start()


for line in sys.stdin:
    command, *pairs = line.split()
    try:
        {"send": send, "recall": recall, "push": push, "receive": receive}[command](
            dict(pair.split("=", 1) for pair in pairs)
        )
    except Exception as failure:
        report_failure(failure)
    emit("DONE")
os._exit(0)
