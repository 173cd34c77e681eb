import com.alibaba.rocketmq.client.consumer.DefaultMQPushConsumer;
import com.alibaba.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import com.alibaba.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import com.alibaba.rocketmq.client.producer.DefaultMQProducer;
import com.alibaba.rocketmq.client.producer.SendCallback;
import com.alibaba.rocketmq.client.producer.SendResult;
import com.alibaba.rocketmq.common.message.Message;
import com.sun.management.OperatingSystemMXBean;
import java.lang.management.ManagementFactory;
import java.util.concurrent.Semaphore;
import java.util.concurrent.atomic.AtomicLong;

/**
 * The stock client as a load: ClientLoad NAME_SERVERS COUNT. Sends and then consumes, timing the second half of each.
 * With -Dtogether=true it consumes while it sends.
 */
public final class ClientLoad {
    private static final int IN_FLIGHT = 256;

    private ClientLoad() {}

    public static void main(String[] args) throws Exception {
        App app = new App(args[0], "load");
        int count = Integer.parseInt(args[1]);
        DefaultMQProducer producer = app.producerWithTopic(16);
        AtomicLong consumed = new AtomicLong();
        long[][] consumedHalf = new long[1][];
        Semaphore done = new Semaphore(0);
        DefaultMQPushConsumer consumer = app.consumer("*");
        consumer.registerMessageListener((MessageListenerConcurrently) (messages, context) -> {
            long total = consumed.incrementAndGet();
            if (total == count / 2) {
                consumedHalf[0] = clocks();
            } else if (total == count) {
                done.release();
            }
            return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
        });
        boolean together = Boolean.getBoolean("together");
        if (together) {
            consumer.start();
        }
        String sending = send(producer, app.topic, count);
        if (!together) {
            consumer.start();
        }
        done.acquire();
        System.out.printf("{\"send\":%s,\"consume\":%s}%n", sending, rates(consumedHalf[0], count / 2));
        Runtime.getRuntime().halt(0);
    }

    /** Returns the rates. */
    private static String send(DefaultMQProducer producer, String topic, int count) throws Exception {
        Semaphore room = new Semaphore(IN_FLIGHT);
        AtomicLong errors = new AtomicLong();
        SendCallback callback = new SendCallback() {
            @Override
            public void onSuccess(SendResult result) {
                room.release();
            }

            @Override
            public void onException(Throwable failure) {
                errors.incrementAndGet();
                room.release();
            }
        };
        long[] halfway = null;
        for (int number = 0; number < count; number++) {
            halfway = number == count / 2 ? clocks() : halfway;
            room.acquire();
            producer.send(new Message(topic, "TagA", "order-" + number, new byte[128]), callback);
        }
        room.acquire(IN_FLIGHT);
        App.equal(0L, errors.get());
        return rates(halfway, count / 2);
    }

    private static long[] clocks() {
        return new long[] {System.nanoTime(), ((OperatingSystemMXBean) ManagementFactory.getOperatingSystemMXBean()).getProcessCpuTime()};
    }

    private static String rates(long[] since, int count) {
        long[] now = clocks();
        return String.format("{\"perSecond\":%.0f,\"perCpuSecond\":%.0f}", count * 1e9 / (now[0] - since[0]), count * 1e9 / (now[1] - since[1]));
    }
}
