import java.nio.charset.StandardCharsets;
import org.apache.rocketmq.acl.common.AclClientRPCHook;
import org.apache.rocketmq.acl.common.SessionCredentials;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.consumer.rebalance.AllocateMessageQueueAveragely;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.remoting.RPCHook;

/**
 * An application with the account that its environment names: SignedApplication NAME_SERVER. It sends to the topic T
 * and consumes it, refuses the body "poison" once, and runs until its input ends.
 */
public final class SignedApplication {
    private SignedApplication() {}

    public static void main(String[] args) throws Exception {
        RPCHook hook = new AclClientRPCHook(
            new SessionCredentials(System.getenv("ROCKETMQ_ACCESS_KEY"), System.getenv("ROCKETMQ_SECRET_KEY")));
        DefaultMQPushConsumer consumer = new DefaultMQPushConsumer("readers", hook, new AllocateMessageQueueAveragely());
        consumer.setNamesrvAddr(args[0]);
        Generation.setCallTimeout(consumer, 30_000);
        consumer.subscribe("T", "A");
        consumer.registerMessageListener((MessageListenerConcurrently) (messages, context) -> {
            MessageExt message = messages.get(0);
            String body = new String(message.getBody(), StandardCharsets.UTF_8);
            System.out.println("GOT " + body + " " + message.getReconsumeTimes());
            boolean isRefused = body.equals("poison") && message.getReconsumeTimes() == 0;
            return isRefused ? ConsumeConcurrentlyStatus.RECONSUME_LATER : ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
        });
        consumer.start();

        DefaultMQProducer producer = new DefaultMQProducer("writers", hook);
        producer.setNamesrvAddr(args[0]);
        producer.setSendMsgTimeout(30_000);
        producer.start();
        SendResult sent = producer.send(message("sync"));
        producer.viewMessage("T", sent.getMsgId());
        producer.sendOneway(message("oneway"));
        producer.send(message("poison"));
        System.in.read();
    }

    private static Message message(String body) {
        return new Message("T", "A", "键", body.getBytes(StandardCharsets.UTF_8));
    }
}
