import com.alibaba.rocketmq.client.producer.DefaultMQProducer;
import com.alibaba.rocketmq.common.message.Message;
import retrorocket.SigningHook;

/** Sends one message to the topic T through our hook: HookedProducer NAME_SERVER ACCOUNT_FILE. */
public final class HookedProducer {
    private HookedProducer() {}

    public static void main(String[] args) throws Exception {
        DefaultMQProducer producer = new DefaultMQProducer("writers", SigningHook.fromFile(args[1]));
        producer.setNamesrvAddr(args[0]);
        producer.setSendMsgTimeout(30_000);
        producer.start();
        try {
            System.out.println(producer.send(new Message("T", "标签", new byte[] {1})).getSendStatus());
        } finally {
            producer.shutdown();
        }
    }
}
