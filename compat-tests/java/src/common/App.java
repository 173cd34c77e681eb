import com.alibaba.rocketmq.client.ClientConfig;
import com.alibaba.rocketmq.client.consumer.DefaultMQPullConsumer;
import com.alibaba.rocketmq.client.consumer.DefaultMQPushConsumer;
import com.alibaba.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import com.alibaba.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import com.alibaba.rocketmq.client.exception.MQClientException;
import com.alibaba.rocketmq.client.producer.DefaultMQProducer;
import com.alibaba.rocketmq.common.consumer.ConsumeFromWhere;
import com.alibaba.rocketmq.common.message.Message;
import com.alibaba.rocketmq.common.message.MessageExt;
import com.alibaba.rocketmq.common.message.MessageQueue;
import com.alibaba.rocketmq.remoting.exception.RemotingException;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.Collection;
import java.util.List;
import java.util.Objects;
import java.util.TreeSet;
import java.util.UUID;
import java.util.concurrent.Callable;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.stream.Collectors;

/** One scenario's application: its own topic and group, and clients that are stopped when it ends. */
final class App {
    private static final long PATIENCE_MILLIS = 90_000;
    private static final int CALL_MILLIS = 30_000;

    final String topic;
    final String group;
    private final String nameServers;
    private final AtomicInteger instances = new AtomicInteger();
    private final List<Runnable> stops = new CopyOnWriteArrayList<>();

    App(String nameServers, String name) {
        this.nameServers = nameServers;
        this.topic = name + "-" + UUID.randomUUID().toString().substring(0, 8);
        this.group = "group-" + topic;
    }

    /** Makes the client a process of its own, as far as brokers can tell. */
    <T extends ClientConfig> T configure(T client, Runnable stop) {
        client.setNamesrvAddr(nameServers);
        client.setInstanceName(topic + "-" + instances.incrementAndGet());
        client.setPollNameServerInteval(Integer.getInteger("pollMillis", client.getPollNameServerInteval()));
        // On a busy machine, a new JVM can spend a client's usual 3 s on loading classes.
        if (Boolean.getBoolean("patientClients")) {
            Generation.setCallTimeout(client, CALL_MILLIS);
            if (client instanceof DefaultMQProducer) {
                ((DefaultMQProducer) client).setSendMsgTimeout(CALL_MILLIS);
            }
        }
        stops.add(stop);
        return client;
    }

    DefaultMQProducer producer() throws MQClientException {
        DefaultMQProducer producer = new DefaultMQProducer("sender-" + topic);
        configure(producer, producer::shutdown).start();
        return producer;
    }

    /**
     * Asks for a route until a name server answers. On a busy machine, a new JVM can spend all 3 s of its first calls
     * on loading classes, and a 4.x consumer refuses to start after such a timeout.
     */
    static void warmUp(DefaultMQProducer producer) throws Exception {
        await("a name server's first answer", () -> {
            try {
                producer.fetchPublishMessageQueues("TBW102");
                return true;
            } catch (MQClientException failure) {
                return !(failure.getCause() instanceof RemotingException);
            }
        });
    }

    /** Creates the topic on every broker, and returns a producer that knows its route. */
    DefaultMQProducer producerWithTopic(int queues) throws Exception {
        DefaultMQProducer producer = producer();
        Generation.createTopic(producer, topic, queues);
        await("the topic's route", () -> {
            try {
                return !producer.fetchPublishMessageQueues(topic).isEmpty();
            } catch (MQClientException notYet) {
                return false;
            }
        });
        return producer;
    }

    MessageQueue firstQueue(DefaultMQProducer producer) throws MQClientException {
        return new TreeSet<>(producer.fetchPublishMessageQueues(topic)).first();
    }

    /** Not yet started, so that it can be given a listener. */
    DefaultMQPushConsumer consumer(String expression) throws MQClientException {
        DefaultMQPushConsumer consumer = new DefaultMQPushConsumer(group);
        consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
        configure(consumer, consumer::shutdown).subscribe(topic, expression);
        return consumer;
    }

    DefaultMQPullConsumer pullConsumer() throws MQClientException {
        DefaultMQPullConsumer consumer = new DefaultMQPullConsumer(group);
        configure(consumer, consumer::shutdown).start();
        return consumer;
    }

    /** Starts the consumer, and returns the list that it fills. */
    static List<MessageExt> collect(DefaultMQPushConsumer consumer) throws MQClientException {
        List<MessageExt> received = new CopyOnWriteArrayList<>();
        consumer.registerMessageListener((MessageListenerConcurrently) (messages, context) -> {
            received.addAll(messages);
            return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
        });
        consumer.start();
        return received;
    }

    Message message(String tag, String body) {
        return new Message(topic, tag, "key-" + body, body.getBytes(StandardCharsets.UTF_8));
    }

    void stop() {
        stops.forEach(Runnable::run);
    }

    static String body(Message message) {
        return new String(message.getBody(), StandardCharsets.UTF_8);
    }

    static List<String> bodies(Collection<MessageExt> messages) {
        return new ArrayList<>(messages).stream().map(App::body).sorted().collect(Collectors.toList());
    }

    static void await(String what, Callable<Boolean> condition) throws Exception {
        long deadline = System.currentTimeMillis() + PATIENCE_MILLIS;
        while (!condition.call()) {
            check(System.currentTimeMillis() < deadline, "waited in vain for " + what);
            Thread.sleep(50);
        }
    }

    static void check(boolean holds, String otherwise) {
        if (!holds) {
            throw new AssertionError(otherwise);
        }
    }

    static void equal(Object expected, Object actual) {
        check(Objects.equals(expected, actual), "expected " + expected + " but got " + actual);
    }

    /** The action must fail with a message that holds the text. */
    static void refused(String text, Callable<?> action) {
        try {
            action.call();
        } catch (Exception refusal) {
            StringBuilder causes = new StringBuilder();
            for (Throwable cause = refusal; cause != null; cause = cause.getCause()) {
                causes.append(cause.getMessage());
            }
            check(causes.toString().contains(text), "expected a refusal with " + text + " but got " + causes);
            return;
        }
        throw new AssertionError("expected a refusal with " + text);
    }
}
