import com.alibaba.rocketmq.client.consumer.DefaultMQPushConsumer;
import com.alibaba.rocketmq.client.producer.DefaultMQProducer;
import com.alibaba.rocketmq.client.producer.SendResult;
import com.alibaba.rocketmq.client.producer.SendStatus;
import com.alibaba.rocketmq.common.message.MessageExt;
import com.alibaba.rocketmq.common.message.MessageQueue;
import java.io.File;
import java.util.HashSet;
import java.util.List;
import java.util.Set;
import java.util.stream.Collectors;

/** Numbered sends while a script strikes and heals a master. The two take turns by files in the working directory. */
public final class Outage {
    private final App app;
    private final DefaultMQProducer producer;
    private final Set<String> acknowledged = new HashSet<>();
    private final Set<String> takers = new HashSet<>();
    private int next;

    private Outage(App app) throws Exception {
        this.app = app;
        app.producerWithTopic(2);
        producer = new DefaultMQProducer("outage");
        producer.setPollNameServerInteval(1000);
        app.configure(producer, producer::shutdown).start();
    }

    public static void killedMaster(App app) throws Exception {
        new Outage(app).run();
    }

    public static void partitionedMaster(App app) throws Exception {
        new Outage(app).run();
    }

    private void run() throws Exception {
        Set<String> brokers = producer.fetchPublishMessageQueues("TBW102").stream().map(MessageQueue::getBrokerName).collect(Collectors.toSet());
        DefaultMQPushConsumer consumer = app.consumer("*");
        consumer.setPollNameServerInteval(1000);
        List<MessageExt> received = App.collect(consumer);
        App.await("every broker to take sends", () -> send() >= 50 && takers.equals(brokers));
        step("streaming", "struck");
        int before = acknowledged.size();
        App.await("sends during the outage", () -> send() >= before + 100);
        step("survived", "healed");
        takers.clear();
        App.await("every broker to take sends again", () -> send() > 0 && takers.equals(brokers));
        App.await("all that was acknowledged", () -> new HashSet<>(App.bodies(received)).containsAll(acknowledged));
    }

    private void step(String reached, String awaited) throws Exception {
        App.check(new File(reached).createNewFile(), reached + " is left from another run");
        App.await("the script to have " + awaited, () -> send() > 0 && new File(awaited).exists());
    }

    /** Returns how many sends have been acknowledged. */
    private int send() {
        String body = Integer.toString(next++);
        try {
            SendResult sent = producer.send(app.message("A", body));
            if (sent.getSendStatus() == SendStatus.SEND_OK) {
                acknowledged.add(body);
                takers.add(sent.getMessageQueue().getBrokerName());
            }
        } catch (Exception unacknowledged) {
            System.out.println("not acknowledged: " + body);
        }
        return acknowledged.size();
    }
}
