import static java.nio.charset.StandardCharsets.UTF_8;

import com.alibaba.rocketmq.client.consumer.DefaultMQPushConsumer;
import com.alibaba.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import com.alibaba.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import com.alibaba.rocketmq.client.producer.DefaultMQProducer;
import com.alibaba.rocketmq.common.consumer.ConsumeFromWhere;
import com.alibaba.rocketmq.common.message.Message;
import java.util.concurrent.CountDownLatch;

/** Sends a message and receives it. The client finds its name server in NAMESRV_ADDR. */
public final class Hello {
    public static void main(String[] args) throws Exception {
        DefaultMQProducer producer = new DefaultMQProducer("checkout");
        producer.start();
        producer.send(new Message("Orders", "drink", "one coffee".getBytes(UTF_8)));

        CountDownLatch received = new CountDownLatch(1);
        DefaultMQPushConsumer consumer = new DefaultMQPushConsumer("bar");
        consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
        consumer.subscribe("Orders", "drink");
        consumer.registerMessageListener((MessageListenerConcurrently) (orders, context) -> {
            System.out.println("received " + new String(orders.get(0).getBody(), UTF_8));
            received.countDown();
            return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
        });
        consumer.start();
        received.await();

        consumer.shutdown();
        producer.shutdown();
        System.exit(0);
    }
}
