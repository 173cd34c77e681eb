import com.alibaba.rocketmq.client.consumer.DefaultMQPushConsumer;
import com.alibaba.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import com.alibaba.rocketmq.client.consumer.listener.ConsumeOrderlyStatus;
import com.alibaba.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import com.alibaba.rocketmq.client.consumer.listener.MessageListenerOrderly;
import com.alibaba.rocketmq.client.producer.DefaultMQProducer;
import com.alibaba.rocketmq.client.producer.LocalTransactionState;
import com.alibaba.rocketmq.client.producer.SendResult;
import com.alibaba.rocketmq.client.producer.selector.SelectMessageQueueByHash;
import com.alibaba.rocketmq.common.consumer.ConsumeFromWhere;
import com.alibaba.rocketmq.common.message.Message;
import com.alibaba.rocketmq.common.message.MessageExt;
import com.alibaba.rocketmq.common.protocol.heartbeat.MessageModel;
import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.locks.LockSupport;

/**
 * An application that a test steers while it kills and swaps servers: Driver NAME_SERVERS. Each line of input is a
 * command and key=value words, and is answered by DONE. Events are lines of the same form.
 */
public final class Driver {
    private final App app;
    private final Map<String, DefaultMQPushConsumer> consumers = new HashMap<>();
    private final DefaultMQProducer producer;
    private Generation.Transactions transactions;
    private Thread stream;
    private volatile boolean streaming;

    private Driver(String nameServers) throws Exception {
        app = new App(nameServers, "driver");
        producer = app.producer();
        App.warmUp(producer);
    }

    public static void main(String[] args) throws Exception {
        // The clients' threads would keep the JVM alive, and the test would wait for DONE in vain.
        Thread.currentThread().setUncaughtExceptionHandler((thread, failure) -> {
            failure.printStackTrace();
            Runtime.getRuntime().halt(1);
        });
        Driver driver = new Driver(args[0]);
        BufferedReader input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        for (String line = input.readLine(); line != null; line = input.readLine()) {
            Map<String, String> words = new HashMap<>();
            Arrays.stream(line.split(" ")).skip(1).map(word -> word.split("=", 2)).forEach(pair -> words.put(pair[0], pair[1]));
            driver.obey(line.split(" ")[0], words);
            System.out.println("DONE");
        }
        Runtime.getRuntime().halt(0);
    }

    private void obey(String command, Map<String, String> words) throws Exception {
        switch (command) {
            case "send":
                for (int number = 0; number < Integer.parseInt(words.getOrDefault("count", "1")); number++) {
                    send(words, number);
                }
                break;
            case "stream":
                streaming = true;
                stream = new Thread(() -> {
                    for (int number = 0; streaming; number++) {
                        send(words, number);
                        pause(Integer.parseInt(words.getOrDefault("pauseMillis", "5")));
                    }
                });
                stream.start();
                break;
            case "pause":
                streaming = false;
                stream.join();
                break;
            case "consume":
                consume(words);
                break;
            case "leave":
                consumers.remove(words.get("group")).shutdown();
                break;
            default:
                throw new IllegalArgumentException(command);
        }
    }

    /** The body is a prefix and a number, padded with blanks to a size. */
    private void send(Map<String, String> words, int number) {
        String body = words.get("prefix") + number;
        String padded = String.format("%-" + words.getOrDefault("size", "1") + "s", body);
        Message message = new Message(words.get("topic"), words.getOrDefault("tag", "A"), body, padded.getBytes(StandardCharsets.UTF_8));
        message.putUserProperty("SequenceId", Integer.toString(number));
        if (words.containsKey("delay")) {
            message.setDelayTimeLevel(Integer.parseInt(words.get("delay")));
        }
        try {
            if (words.containsKey("transaction")) {
                if (transactions == null) {
                    transactions = Generation.transactions(app, asked -> LocalTransactionState.COMMIT_MESSAGE);
                }
                SendResult prepared = transactions.send(message, LocalTransactionState.valueOf(words.get("transaction")));
                System.out.printf("PREPARED body=%s status=%s%n", body, prepared.getSendStatus());
                return;
            }
            long from = System.nanoTime();
            SendResult sent = words.containsKey("byKey") ? producer.send(message, new SelectMessageQueueByHash(), body) : producer.send(message);
            System.out.printf("SENT body=%s status=%s topic=%s broker=%s queue=%d offset=%d id=%s from=%d until=%d%n", body, sent.getSendStatus(),
                message.getTopic(), sent.getMessageQueue().getBrokerName(), sent.getMessageQueue().getQueueId(), sent.getQueueOffset(), sent.getMsgId(),
                from, System.nanoTime());
        } catch (Exception failure) {
            System.out.printf("FAILED body=%s cause=%s%n", body, failure.toString().replaceAll("\\s", "_"));
        }
    }

    private void consume(Map<String, String> words) throws Exception {
        String group = words.get("group");
        DefaultMQPushConsumer consumer = new DefaultMQPushConsumer(group);
        app.configure(consumer, consumer::shutdown);
        if (!words.containsKey("defaultStart")) {
            consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
        }
        if (words.containsKey("filter")) {
            Generation.subscribeToClass(consumer, words.get("topic"), words.get("filter"));
        } else {
            consumer.subscribe(words.get("topic"), words.getOrDefault("tags", "*"));
        }
        if (words.containsKey("broadcast")) {
            consumer.setMessageModel(MessageModel.BROADCASTING);
        }
        if (words.containsKey("orderly")) {
            consumer.registerMessageListener((MessageListenerOrderly) (messages, context) -> {
                // Some work, so that two owners of a queue would be seen to overlap.
                report(group, context.getMessageQueue().getBrokerName(), messages, 3);
                boolean fails = App.body(messages.get(0)).equals(words.get("poison"));
                return fails ? ConsumeOrderlyStatus.SUSPEND_CURRENT_QUEUE_A_MOMENT : ConsumeOrderlyStatus.SUCCESS;
            });
        } else {
            // One thread, so that the order of events is the order of delivery.
            consumer.setConsumeThreadMin(1);
            consumer.setConsumeThreadMax(1);
            consumer.registerMessageListener((MessageListenerConcurrently) (messages, context) -> {
                report(group, context.getMessageQueue().getBrokerName(), messages, 0);
                boolean fails = words.containsKey("retryLevel") && messages.get(0).getReconsumeTimes() == 0;
                context.setDelayLevelWhenNextConsume(Integer.parseInt(words.getOrDefault("retryLevel", "0")));
                return fails ? ConsumeConcurrentlyStatus.RECONSUME_LATER : ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
            });
        }
        consumer.start();
        consumers.put(group, consumer);
    }

    private static void pause(int millis) {
        LockSupport.parkNanos(millis * 1_000_000L);
    }

    /** The times are of a clock that all processes of a Linux machine share. */
    private static void report(String group, String broker, List<MessageExt> messages, int workMillis) {
        long from = System.nanoTime();
        pause(workMillis);
        for (MessageExt message : messages) {
            System.out.printf("GOT group=%s body=%s size=%d tag=%s keys=%s sequence=%s broker=%s queue=%d offset=%d retries=%d from=%d until=%d%n",
                group, App.body(message).trim(), message.getBody().length, message.getTags(), message.getKeys(),
                message.getUserProperty("SequenceId"), broker, message.getQueueId(), message.getQueueOffset(), message.getReconsumeTimes(),
                from, System.nanoTime());
        }
    }
}
