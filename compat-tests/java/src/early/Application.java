import com.alibaba.rocketmq.client.consumer.DefaultMQPushConsumer;
import com.alibaba.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import com.alibaba.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import com.alibaba.rocketmq.client.producer.DefaultMQProducer;
import com.alibaba.rocketmq.common.message.Message;
import com.alibaba.rocketmq.common.message.MessageExt;
import java.nio.charset.StandardCharsets;

/**
 * An application on a client from before 3.2: Application NAME_SERVER. It sends to the topic T and consumes it, refuses
 * the body "poison" once, and runs until its input ends.
 */
public final class Application {
    private Application() {}

    public static void main(String[] args) throws Exception {
        DefaultMQPushConsumer consumer = new DefaultMQPushConsumer("readers");
        consumer.setNamesrvAddr(args[0]);
        consumer.subscribe("T", "A");
        consumer.registerMessageListener((MessageListenerConcurrently) (messages, context) -> {
            MessageExt message = messages.get(0);
            String body = new String(message.getBody(), StandardCharsets.UTF_8);
            System.out.println("GOT " + body + " " + message.getReconsumeTimes());
            boolean isRefused = body.equals("poison") && message.getReconsumeTimes() == 0;
            return isRefused ? ConsumeConcurrentlyStatus.RECONSUME_LATER : ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
        });
        consumer.start();

        DefaultMQProducer producer = new DefaultMQProducer("writers");
        producer.setNamesrvAddr(args[0]);
        producer.setSendMsgTimeout(30_000);
        producer.start();
        producer.send(message("sync"));
        producer.sendOneway(message("oneway"));
        producer.send(message("poison"));
        System.in.read();
    }

    private static Message message(String body) {
        return new Message("T", "A", body.getBytes(StandardCharsets.UTF_8));
    }
}
