import com.aliyun.openservices.ons.api.Action;
import com.aliyun.openservices.ons.api.Consumer;
import com.aliyun.openservices.ons.api.Message;
import com.aliyun.openservices.ons.api.ONSFactory;
import com.aliyun.openservices.ons.api.Producer;
import com.aliyun.openservices.ons.api.PropertyKeyConst;
import java.nio.charset.StandardCharsets;
import java.util.Properties;

/**
 * An application on Alibaba Cloud's client, which signs every request: Application NAME_SERVER. It sends to the topic T
 * and consumes it, refuses the body "poison" once, and runs until its input ends.
 */
public final class Application {
    private Application() {}

    public static void main(String[] args) throws Exception {
        Consumer consumer = ONSFactory.createConsumer(properties(args[0], "readers"));
        consumer.subscribe("T", "A", (message, context) -> {
            String body = new String(message.getBody(), StandardCharsets.UTF_8);
            System.out.println("GOT " + body + " " + message.getReconsumeTimes());
            return body.equals("poison") && message.getReconsumeTimes() == 0 ? Action.ReconsumeLater : Action.CommitMessage;
        });
        consumer.start();

        Producer producer = ONSFactory.createProducer(properties(args[0], "writers"));
        producer.start();
        Message timed = message("timed");
        timed.setStartDeliverTime(System.currentTimeMillis() + 1000);
        producer.send(timed);
        producer.send(message("sync"));
        producer.sendOneway(message("oneway"));
        producer.send(message("poison"));
        System.in.read();
    }

    private static Properties properties(String nameServer, String group) {
        Properties properties = new Properties();
        properties.put(PropertyKeyConst.NAMESRV_ADDR, nameServer);
        properties.put(PropertyKeyConst.GROUP_ID, group);
        properties.put(PropertyKeyConst.AccessKey, "user");
        properties.put(PropertyKeyConst.SecretKey, "not-a-secret");
        properties.put(PropertyKeyConst.MsgTraceSwitch, "false");
        properties.put(PropertyKeyConst.SendMsgTimeoutMillis, "30000");
        return properties;
    }

    private static Message message(String body) {
        return new Message("T", "A", body.getBytes(StandardCharsets.UTF_8));
    }
}
