import com.alibaba.rocketmq.client.ClientConfig;
import com.alibaba.rocketmq.client.consumer.DefaultMQPushConsumer;
import com.alibaba.rocketmq.client.producer.DefaultMQProducer;
import com.alibaba.rocketmq.client.producer.LocalTransactionState;
import com.alibaba.rocketmq.client.producer.SendResult;
import com.alibaba.rocketmq.client.producer.TransactionMQProducer;
import com.alibaba.rocketmq.common.message.Message;
import com.alibaba.rocketmq.common.message.MessageExt;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Paths;
import java.util.function.Function;

/** The calls that differ between client generations, for 3.x. */
final class Generation {
    private Generation() {}

    interface Transactions {
        SendResult send(Message message, LocalTransactionState decision) throws Exception;
    }

    /** 3.x has no scenarios of its own. */
    static final class Extra {}

    /** 3.x has no such setting. */
    static void setCallTimeout(ClientConfig client, int millis) {}

    static void createTopic(DefaultMQProducer producer, String topic, int queues) throws Exception {
        producer.createTopic("TBW102", topic, queues);
    }

    static MessageExt view(DefaultMQProducer producer, SendResult sent) throws Exception {
        try {
            // From 3.5 on, the id that applications see is a unique key.
            Object found = DefaultMQProducer.class.getMethod("viewMessage", String.class, String.class)
                .invoke(producer, sent.getMessageQueue().getTopic(), sent.getMsgId());
            return (MessageExt) found;
        } catch (NoSuchMethodException older) {
            return producer.viewMessage(sent.getMsgId());
        }
    }

    static Transactions transactions(App app, Function<MessageExt, LocalTransactionState> check) throws Exception {
        TransactionMQProducer producer = new TransactionMQProducer("transactions-" + app.topic);
        producer.setTransactionCheckListener(check::apply);
        app.configure(producer, producer::shutdown).start();
        return (message, decision) -> producer.sendMessageInTransaction(message, (prepared, argument) -> decision, null);
    }

    static void subscribeToClass(DefaultMQPushConsumer consumer, String topic, String file) throws Exception {
        consumer.subscribe(topic, "filters.EveryThird", new String(Files.readAllBytes(Paths.get(file)), StandardCharsets.UTF_8));
    }
}
