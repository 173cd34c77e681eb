import com.alibaba.rocketmq.client.consumer.DefaultMQPullConsumer;
import com.alibaba.rocketmq.client.consumer.DefaultMQPushConsumer;
import com.alibaba.rocketmq.client.consumer.PullResult;
import com.alibaba.rocketmq.client.consumer.PullStatus;
import com.alibaba.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import com.alibaba.rocketmq.client.consumer.listener.ConsumeOrderlyStatus;
import com.alibaba.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import com.alibaba.rocketmq.client.consumer.listener.MessageListenerOrderly;
import com.alibaba.rocketmq.client.exception.MQClientException;
import com.alibaba.rocketmq.client.producer.DefaultMQProducer;
import com.alibaba.rocketmq.client.producer.LocalTransactionState;
import com.alibaba.rocketmq.client.producer.SendCallback;
import com.alibaba.rocketmq.client.producer.SendResult;
import com.alibaba.rocketmq.client.producer.SendStatus;
import com.alibaba.rocketmq.common.message.Message;
import com.alibaba.rocketmq.common.message.MessageExt;
import com.alibaba.rocketmq.common.message.MessageQueue;
import com.alibaba.rocketmq.common.protocol.heartbeat.MessageModel;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.FutureTask;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.stream.Collectors;
import java.util.stream.IntStream;

/** What applications do, through the public client API with default settings. Each public method is a scenario. */
public final class Scenarios {
    private Scenarios() {}

    /** A 3.x client has no call for this, and so sets the property as any other. */
    public static void timedMessage(App app) throws Exception {
        DefaultMQProducer producer = app.producerWithTopic(1);
        long due = System.currentTimeMillis() + 2000;
        Message timed = app.message("A", "timed");
        timed.getProperties().put("TIMER_DELIVER_MS", Long.toString(due));
        producer.send(timed);
        List<MessageExt> received = App.collect(app.consumer("A"));
        expect(received, "timed");
        App.check(received.get(0).getStoreTimestamp() >= due, "it came early");
    }

    public static void sendModes(App app) throws Exception {
        DefaultMQProducer producer = app.producerWithTopic(2);
        App.equal(SendStatus.SEND_OK, producer.send(app.message("A", "sync")).getSendStatus());
        CompletableFuture<SendResult> answer = new CompletableFuture<>();
        producer.send(app.message("A", "async"), new SendCallback() {
            @Override
            public void onSuccess(SendResult result) {
                answer.complete(result);
            }

            @Override
            public void onException(Throwable failure) {
                answer.completeExceptionally(failure);
            }
        });
        App.equal(SendStatus.SEND_OK, answer.get(30, TimeUnit.SECONDS).getSendStatus());
        producer.sendOneway(app.message("A", "oneway"));
        expect(App.collect(app.consumer("*")), "async", "oneway", "sync");
    }

    public static void autoCreation(App app) throws Exception {
        DefaultMQProducer producer = app.producer();
        SendResult sent = producer.send(app.message("A", "first"));
        App.equal(0L, sent.getQueueOffset());
        String broker = sent.getMessageQueue().getBrokerName();
        App.await("the new topic's four queues", () -> {
            try {
                return producer.fetchPublishMessageQueues(app.topic).stream()
                    .filter(queue -> queue.getBrokerName().equals(broker)).count() == 4;
            } catch (MQClientException notYet) {
                return false;
            }
        });
        expect(App.collect(app.consumer("*")), "first");
    }

    public static void messageContent(App app) throws Exception {
        byte[] compressed = new byte[100_000];
        new Random(1).nextBytes(compressed);
        Message message = new Message(app.topic, "标签", "订单-1 ключ", 7, compressed.clone(), true);
        message.putUserProperty("城市", "杭州 \"quoted\" \\ \n \uD83D\uDE00");
        SendResult sent = app.producerWithTopic(1).send(message);
        List<MessageExt> received = App.collect(app.consumer("标签"));
        App.await("the message", () -> !received.isEmpty());
        MessageExt got = received.get(0);
        App.check(Arrays.equals(compressed, got.getBody()), "the body changed");
        App.equal(Arrays.asList(sent.getMsgId(), "订单-1 ключ", 7, message.getUserProperty("城市")),
            Arrays.asList(got.getMsgId(), got.getKeys(), got.getFlag(), got.getUserProperty("城市")));
    }

    public static void tagFilter(App app) throws Exception {
        DefaultMQProducer producer = app.producerWithTopic(1);
        MessageQueue queue = app.firstQueue(producer);
        // BB has the hash of Aa.
        for (String tag : new String[] {"Aa", "BB", "C", "", "D"}) {
            producer.send(app.message(tag, "tag" + tag), queue);
        }
        expect(App.collect(app.consumer("Aa || D")), "tagAa", "tagD");
    }

    public static void pullConsumer(App app) throws Exception {
        DefaultMQProducer producer = app.producerWithTopic(1);
        MessageQueue queue = app.firstQueue(producer);
        for (long offset = 0; offset < 3; offset++) {
            App.equal(offset, producer.send(app.message("A", "m" + offset), queue).getQueueOffset());
        }
        DefaultMQPullConsumer consumer = app.pullConsumer();
        App.await("the queue's end", () -> consumer.maxOffset(queue) == 3);
        PullResult pulled = consumer.pull(queue, "*", 1, 32);
        App.equal(Arrays.asList("m1", "m2"), App.bodies(pulled.getMsgFoundList()));
        App.equal(Arrays.asList(3L, 0L, 3L), Arrays.asList(pulled.getNextBeginOffset(), pulled.getMinOffset(), pulled.getMaxOffset()));
        App.equal(PullStatus.NO_NEW_MSG, consumer.pull(queue, "*", 3, 32).getPullStatus());
        App.equal(PullStatus.NO_MATCHED_MSG, consumer.pull(queue, "B", 0, 32).getPullStatus());
        App.equal(PullStatus.OFFSET_ILLEGAL, consumer.pull(queue, "*", 9, 32).getPullStatus());
        consumer.updateConsumeOffset(queue, 2);
        consumer.getDefaultMQPullConsumerImpl().getOffsetStore().persist(queue);
        DefaultMQPullConsumer successor = app.pullConsumer();
        App.await("the stored offset", () -> successor.fetchConsumeOffset(queue, true) == 2);
    }

    public static void longPolling(App app) throws Exception {
        DefaultMQProducer producer = app.producerWithTopic(1);
        MessageQueue queue = app.firstQueue(producer);
        DefaultMQPullConsumer consumer = app.pullConsumer();
        App.equal(PullStatus.NO_NEW_MSG, consumer.pull(queue, "*", 0, 32).getPullStatus());
        FutureTask<PullResult> held = new FutureTask<>(() -> consumer.pullBlockIfNotFound(queue, "*", 0, 32));
        Thread puller = new Thread(held);
        puller.start();
        App.await("the pull to be sent", () -> puller.getState() == Thread.State.TIMED_WAITING);
        App.equal(0L, consumer.maxOffset(queue));
        App.check(!held.isDone(), "the pull was not held");
        producer.send(app.message("A", "late"), queue);
        PullResult answer = held.get();
        // The original wakes a held pull before the message is in its queue, and may then answer with nothing.
        if (answer.getPullStatus() == PullStatus.NO_NEW_MSG && Boolean.getBoolean("serverWakesPullsEarly")) {
            answer = consumer.pullBlockIfNotFound(queue, "*", 0, 32);
        }
        App.equal(PullStatus.FOUND, answer.getPullStatus());
        App.equal(Collections.singletonList("late"), App.bodies(answer.getMsgFoundList()));
    }

    public static void groupSharesQueues(App app) throws Exception {
        DefaultMQProducer producer = app.producerWithTopic(4);
        int queues = producer.fetchPublishMessageQueues(app.topic).size();
        DefaultMQPushConsumer first = app.consumer("*");
        DefaultMQPushConsumer second = app.consumer("*");
        List<MessageExt> toFirst = App.collect(first);
        List<MessageExt> toSecond = App.collect(second);
        App.await("an even split", () -> owned(app, first) == queues / 2 && owned(app, second) == queues / 2);
        for (MessageQueue queue : producer.fetchPublishMessageQueues(app.topic)) {
            producer.send(app.message("A", queue.toString()), queue);
        }
        App.await("half of the messages each", () -> toFirst.size() == queues / 2 && toSecond.size() == queues / 2);
        App.check(Collections.disjoint(App.bodies(toFirst), App.bodies(toSecond)), "a queue had two owners");
        second.shutdown();
        App.await("the survivor to take over", () -> owned(app, first) == queues);
    }

    public static void groupResumes(App app) throws Exception {
        DefaultMQProducer producer = app.producerWithTopic(1);
        MessageQueue queue = app.firstQueue(producer);
        producer.send(app.message("A", "before"), queue);
        DefaultMQPushConsumer first = app.consumer("*");
        expect(App.collect(first), "before");
        DefaultMQPullConsumer observer = app.pullConsumer();
        App.await("the commit", () -> observer.fetchConsumeOffset(queue, true) == 1);
        observer.shutdown();
        first.shutdown();
        producer.send(app.message("A", "after"), queue);
        expect(App.collect(app.consumer("*")), "after");
    }

    public static void broadcast(App app) throws Exception {
        DefaultMQProducer producer = app.producerWithTopic(2);
        producer.send(app.message("A", "one"));
        producer.send(app.message("A", "two"));
        for (int member = 0; member < 2; member++) {
            DefaultMQPushConsumer consumer = app.consumer("*");
            consumer.setMessageModel(MessageModel.BROADCASTING);
            expect(App.collect(consumer), "one", "two");
        }
    }

    public static void orderly(App app) throws Exception {
        DefaultMQProducer producer = app.producerWithTopic(3);
        for (int step = 0; step < 60; step++) {
            producer.send(app.message("order" + step % 3, Integer.toString(step / 3)), (queues, message, key) -> queues.get((Integer) key), step % 3);
        }
        Map<String, List<Integer>> steps = new ConcurrentHashMap<>();
        AtomicBoolean failedOnce = new AtomicBoolean();
        DefaultMQPushConsumer consumer = app.consumer("*");
        consumer.registerMessageListener((MessageListenerOrderly) (messages, context) -> {
            int step = Integer.parseInt(App.body(messages.get(0)));
            if (step == 7 && !failedOnce.getAndSet(true)) {
                return ConsumeOrderlyStatus.SUSPEND_CURRENT_QUEUE_A_MOMENT;
            }
            steps.computeIfAbsent(messages.get(0).getTags(), tag -> new CopyOnWriteArrayList<>()).add(step);
            return ConsumeOrderlyStatus.SUCCESS;
        });
        consumer.start();
        App.await("every step", () -> steps.values().stream().mapToInt(List::size).sum() >= 60);
        App.equal(Collections.nCopies(3, IntStream.range(0, 20).boxed().collect(Collectors.toList())), new ArrayList<>(steps.values()));
    }

    public static void delay(App app) throws Exception {
        DefaultMQProducer producer = app.producerWithTopic(1);
        Message message = app.message("A", "later");
        message.setDelayTimeLevel(1);
        producer.send(message);
        List<MessageExt> received = App.collect(app.consumer("A"));
        expect(received, "later");
        App.equal(app.topic, received.get(0).getTopic());
        // The original dates records by a copy of the clock, which falls behind on a busy machine.
        int leastMillis = Boolean.getBoolean("serverClockLags") ? 500 : 990;
        App.check(received.get(0).getStoreTimestamp() - received.get(0).getBornTimestamp() >= leastMillis, "it came early");
    }

    public static void retryThenDeadLetter(App app) throws Exception {
        DefaultMQProducer producer = app.producerWithTopic(1);
        MessageQueue queue = app.firstQueue(producer);
        List<String> attempts = new CopyOnWriteArrayList<>();
        DefaultMQPushConsumer consumer = app.consumer("*");
        // The retry topic is made by the first heartbeat, and found at the next route poll.
        consumer.setPollNameServerInteval(1000);
        consumer.registerMessageListener((MessageListenerConcurrently) (messages, context) -> {
            attempts.add(messages.get(0).getTopic() + " " + messages.get(0).getReconsumeTimes());
            context.setDelayLevelWhenNextConsume(messages.get(0).getReconsumeTimes() < 2 ? 1 : -1);
            return ConsumeConcurrentlyStatus.RECONSUME_LATER;
        });
        consumer.start();
        producer.send(app.message("A", "poison"), queue);
        App.await("the dead letter", () -> attempts.size() == 3
            && producer.maxOffset(new MessageQueue("%DLQ%" + app.group, queue.getBrokerName(), 0)) == 1);
        App.equal(Arrays.asList(app.topic + " 0", app.topic + " 1", app.topic + " 2"), attempts);
    }

    public static void transactions(App app) throws Exception {
        app.producerWithTopic(1);
        Generation.Transactions producer = Generation.transactions(app, message -> LocalTransactionState.UNKNOW);
        producer.send(app.message("A", "rolled back"), LocalTransactionState.ROLLBACK_MESSAGE);
        producer.send(app.message("A", "undecided"), LocalTransactionState.UNKNOW);
        producer.send(app.message("A", "committed"), LocalTransactionState.COMMIT_MESSAGE);
        expect(App.collect(app.consumer("*")), "committed");
    }

    /** The original broker never checks back. */
    public static void transactionCheckBack(App app) throws Exception {
        app.producerWithTopic(1);
        Set<String> asked = ConcurrentHashMap.newKeySet();
        Generation.Transactions producer = Generation.transactions(app, message -> {
            asked.add(App.body(message));
            return App.body(message).equals("keep") ? LocalTransactionState.COMMIT_MESSAGE : LocalTransactionState.ROLLBACK_MESSAGE;
        });
        SendResult dropped = producer.send(app.message("A", "drop"), LocalTransactionState.UNKNOW);
        SendResult kept = producer.send(app.message("A", "keep"), LocalTransactionState.UNKNOW);
        App.check(!dropped.getTransactionId().equals(kept.getTransactionId()), "two transactions have one id");
        expect(App.collect(app.consumer("*")), "keep");
        App.await("both questions", () -> asked.equals(new HashSet<>(Arrays.asList("drop", "keep"))));
    }

    public static void lookup(App app) throws Exception {
        DefaultMQProducer producer = app.producerWithTopic(1);
        MessageQueue queue = app.firstQueue(producer);
        // The original cannot read the time of its log's very first record.
        producer.send(new Message("BenchmarkTest", new byte[1]), new MessageQueue("BenchmarkTest", queue.getBrokerName(), 0));
        List<MessageExt> stored = new ArrayList<>();
        for (int number = 0; number < 3; number++) {
            MessageExt message = Generation.view(producer, producer.send(app.message("A", "m" + number), queue));
            App.equal("m" + number, App.body(message));
            App.await("the clock to move", () -> System.currentTimeMillis() > message.getStoreTimestamp() + 5);
            stored.add(message);
        }
        App.await("the key", () -> {
            try {
                return App.bodies(producer.queryMessage(app.topic, "key-m2", 32, 0, Long.MAX_VALUE).getMessageList()).equals(Collections.singletonList("m2"));
            } catch (MQClientException notYet) {
                return false;
            }
        });
        App.equal(stored.get(0).getStoreTimestamp(), producer.earliestMsgStoreTime(queue));
        App.equal(Arrays.asList(0L, 1L), Arrays.asList(producer.searchOffset(queue, 0), producer.searchOffset(queue, stored.get(1).getStoreTimestamp())));
    }

    public static void refusals(App app) throws Exception {
        DefaultMQProducer producer = app.producerWithTopic(1);
        MessageQueue queue = app.firstQueue(producer);
        App.refused("illagal", () -> producer.send(app.message("A", "x"), new MessageQueue(app.topic, queue.getBrokerName(), 9)));
        Message bloated = app.message("A", "x");
        bloated.putUserProperty("note", String.join("", Collections.nCopies(33_000, "x")));
        App.refused("CODE: 13", () -> producer.send(bloated, queue));
        App.equal(0L, producer.send(app.message("A", "fine"), queue).getQueueOffset());
    }

    static void expect(List<MessageExt> received, String... bodies) throws Exception {
        App.await(Arrays.toString(bodies), () -> App.bodies(received).containsAll(Arrays.asList(bodies)));
        App.equal(Arrays.asList(bodies), App.bodies(received));
    }

    private static long owned(App app, DefaultMQPushConsumer consumer) {
        Map<MessageQueue, ?> queues = consumer.getDefaultMQPushConsumerImpl().getRebalanceImpl().getProcessQueueTable();
        return queues.keySet().stream().filter(queue -> queue.getTopic().equals(app.topic)).count();
    }
}
