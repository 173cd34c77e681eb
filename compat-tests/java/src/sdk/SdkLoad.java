import java.time.Duration;
import java.util.Collections;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.Semaphore;
import org.apache.rocketmq.client.apis.ClientConfiguration;
import org.apache.rocketmq.client.apis.ClientServiceProvider;
import org.apache.rocketmq.client.apis.consumer.FilterExpression;
import org.apache.rocketmq.client.apis.consumer.SimpleConsumer;
import org.apache.rocketmq.client.apis.message.Message;
import org.apache.rocketmq.client.apis.message.MessageView;
import org.apache.rocketmq.client.apis.producer.Producer;

/**
 * Sends, receives and acknowledges 128-byte messages through Apache's gRPC SDK: SdkLoad ENDPOINTS TOPIC. Each line of
 * input is a count of messages and how many calls may be open at once. It is answered by DONE once all those messages
 * are acknowledged.
 */
public final class SdkLoad {
    private static final ClientServiceProvider SDK = ClientServiceProvider.loadService();

    private SdkLoad() {
    }

    public static void main(String[] args) throws Exception {
        ClientConfiguration configuration = ClientConfiguration.newBuilder().setEndpoints(args[0]).build();
        Producer producer = SDK.newProducerBuilder().setClientConfiguration(configuration).setTopics(args[1]).build();
        SimpleConsumer consumer = SDK.newSimpleConsumerBuilder().setClientConfiguration(configuration).setConsumerGroup("load")
            .setSubscriptionExpressions(Collections.singletonMap(args[1], FilterExpression.SUB_ALL))
            .setAwaitDuration(Duration.ofSeconds(5)).build();
        Message message = SDK.newMessageBuilder().setTopic(args[1]).setBody(new byte[128]).build();
        // The group takes its place in the queues before they have messages.
        consumer.receive(1, Duration.ofMinutes(1));
        java.util.Scanner input = new java.util.Scanner(System.in, "UTF-8");
        while (input.hasNextInt()) {
            int count = input.nextInt();
            int openCalls = input.nextInt();
            Semaphore sends = new Semaphore(openCalls);
            new Thread(() -> {
                for (int sent = 0; sent < count; sent++) {
                    sends.acquireUninterruptibly();
                    producer.sendAsync(message).whenComplete((receipt, failure) -> finish(sends, failure));
                }
            }).start();
            consume(consumer, count, new Semaphore(openCalls));
            System.out.println("DONE");
        }
        Runtime.getRuntime().halt(0);
    }

    private static void consume(SimpleConsumer consumer, int count, Semaphore acknowledgements) throws Exception {
        CountDownLatch acknowledged = new CountDownLatch(count);
        for (int received = 0; received < count;) {
            for (MessageView view : consumer.receive(32, Duration.ofMinutes(1))) {
                received++;
                acknowledgements.acquire();
                consumer.ackAsync(view).whenComplete((nothing, failure) -> {
                    finish(acknowledgements, failure);
                    acknowledged.countDown();
                });
            }
        }
        acknowledged.await();
    }

    private static void finish(Semaphore open, Throwable failure) {
        if (failure != null) {
            failure.printStackTrace();
            Runtime.getRuntime().halt(1);
        }
        open.release();
    }
}
