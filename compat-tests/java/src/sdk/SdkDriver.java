import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.Arrays;
import java.util.Collections;
import java.util.HashMap;
import java.util.Map;
import java.util.TreeSet;
import java.util.concurrent.locks.LockSupport;
import org.apache.rocketmq.client.apis.ClientConfiguration;
import org.apache.rocketmq.client.apis.ClientConfigurationBuilder;
import org.apache.rocketmq.client.apis.ClientException;
import org.apache.rocketmq.client.apis.ClientServiceProvider;
import org.apache.rocketmq.client.apis.StaticSessionCredentialsProvider;
import org.apache.rocketmq.client.apis.consumer.ConsumeResult;
import org.apache.rocketmq.client.apis.consumer.FilterExpression;
import org.apache.rocketmq.client.apis.consumer.FilterExpressionType;
import org.apache.rocketmq.client.apis.consumer.SimpleConsumer;
import org.apache.rocketmq.client.apis.message.MessageBuilder;
import org.apache.rocketmq.client.apis.message.MessageView;
import org.apache.rocketmq.client.apis.producer.Producer;
import org.apache.rocketmq.client.apis.producer.SendReceipt;
import org.apache.rocketmq.client.apis.producer.Transaction;
import org.apache.rocketmq.client.apis.producer.TransactionResolution;

/**
 * An application on Apache's gRPC SDK that a test steers: SdkDriver ENDPOINTS. Each line of input is a command and
 * key=value words, and is answered by DONE. Events are lines of the same form. The drivers for Python and Node take
 * the same commands.
 */
public final class SdkDriver {
    private static final ClientServiceProvider SDK = ClientServiceProvider.loadService();

    private final ClientConfiguration configuration;
    private final Map<String, Producer> producers = new HashMap<>();

    private SdkDriver(String endpoints) {
        ClientConfigurationBuilder builder = ClientConfiguration.newBuilder().setEndpoints(endpoints);
        String key = System.getenv("ROCKETMQ_ACCESS_KEY");
        if (key != null) {
            builder.setCredentialProvider(new StaticSessionCredentialsProvider(key, System.getenv("ROCKETMQ_SECRET_KEY")));
        }
        configuration = builder.build();
    }

    public static void main(String[] args) throws Exception {
        SdkDriver driver = new SdkDriver(args[0]);
        BufferedReader input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        for (String line = input.readLine(); line != null; line = input.readLine()) {
            Map<String, String> words = new HashMap<>();
            Arrays.stream(line.split(" ")).skip(1).map(word -> word.split("=", 2)).forEach(pair -> words.put(pair[0], pair[1]));
            try {
                driver.obey(line.split(" ")[0], words);
            } catch (Exception failure) {
                reportFailure(failure);
            }
            System.out.println("DONE");
        }
        Runtime.getRuntime().halt(0);
    }

    private static void reportFailure(Throwable failure) {
        while (failure.getCause() != null) {
            failure = failure.getCause();
        }
        System.out.printf("FAILED cause=%s%n", failure.toString().replaceAll("\\s", "_"));
    }

    private void obey(String command, Map<String, String> words) throws ClientException {
        switch (command) {
            case "send":
                send(words);
                break;
            case "recall":
                producer(words.get("topic")).recallMessage(words.get("topic"), words.get("handle"));
                break;
            case "push":
                push(words);
                break;
            case "receive":
                receive(words);
                break;
            default:
                throw new IllegalArgumentException(command);
        }
    }

    /** A transaction that is left open is committed when the broker asks. */
    private static TransactionResolution check(MessageView asked) {
        return asked.getKeys().contains("key-rollback") ? TransactionResolution.ROLLBACK : TransactionResolution.COMMIT;
    }

    private Producer producer(String topic) throws ClientException {
        if (!producers.containsKey(topic)) {
            producers.put(topic, SDK.newProducerBuilder().setClientConfiguration(configuration).setTopics(topic)
                .setTransactionChecker(SdkDriver::check).build());
        }
        return producers.get(topic);
    }

    /** The body is padded with blanks to a size. */
    private void send(Map<String, String> words) throws ClientException {
        String body = words.get("body");
        String padded = String.format("%-" + words.getOrDefault("size", "1") + "s", body);
        MessageBuilder message = SDK.newMessageBuilder().setTopic(words.get("topic")).setBody(padded.getBytes(StandardCharsets.UTF_8))
            .setTag(words.getOrDefault("tag", "A")).setKeys("key-" + body).addProperty("SequenceId", words.getOrDefault("sequence", "0"));
        if (words.containsKey("messageGroup")) {
            message.setMessageGroup(words.get("messageGroup"));
        }
        if (words.containsKey("due")) {
            message.setDeliveryTimestamp(Long.parseLong(words.get("due")));
        }
        Producer producer = producer(words.get("topic"));
        SendReceipt receipt;
        if (words.containsKey("transaction")) {
            Transaction transaction = producer.beginTransaction();
            receipt = producer.send(message.build(), transaction);
            if (words.get("transaction").equals("commit")) {
                transaction.commit();
            } else if (words.get("transaction").equals("rollback")) {
                transaction.rollback();
            }
        } else {
            receipt = producer.send(message.build());
        }
        System.out.printf("SENT body=%s status=SEND_OK id=%s handle=%s%n", body, receipt.getMessageId(), receipt.getRecallHandle());
    }

    private static Map<String, FilterExpression> subscription(Map<String, String> words) {
        FilterExpression filter = words.containsKey("sql") ? new FilterExpression(words.get("sql"), FilterExpressionType.SQL92)
            : new FilterExpression(words.getOrDefault("tags", "*"));
        return Collections.singletonMap(words.get("topic"), filter);
    }

    /** It fails on the body `poison`, and never finishes with the body `stuck`. */
    private void push(Map<String, String> words) throws ClientException {
        SDK.newPushConsumerBuilder().setClientConfiguration(configuration).setConsumerGroup(words.get("group"))
            .setSubscriptionExpressions(subscription(words)).setMessageListener(message -> {
                String body = report(words.get("group"), message);
                while (body.equals(words.get("stuck"))) {
                    LockSupport.park();
                }
                return body.equals("poison") ? ConsumeResult.FAILURE : ConsumeResult.SUCCESS;
            }).build();
    }

    /** It gives the body `again` back for a second, the first time. */
    private void receive(Map<String, String> words) throws ClientException {
        SimpleConsumer consumer = SDK.newSimpleConsumerBuilder().setClientConfiguration(configuration).setConsumerGroup(words.get("group"))
            .setSubscriptionExpressions(subscription(words)).setAwaitDuration(Duration.ofSeconds(5)).build();
        new Thread(() -> {
            while (true) {
                try {
                    for (MessageView message : consumer.receive(16, Duration.ofSeconds(15))) {
                        if (report(words.get("group"), message).equals("again") && message.getDeliveryAttempt() == 1) {
                            consumer.changeInvisibleDuration(message, Duration.ofSeconds(1));
                        } else {
                            consumer.ack(message);
                        }
                    }
                } catch (ClientException | RuntimeException failure) {
                    reportFailure(failure);
                    LockSupport.parkNanos(Duration.ofMillis(200).toNanos());
                }
            }
        }).start();
    }

    private static String report(String group, MessageView message) {
        String body = StandardCharsets.UTF_8.decode(message.getBody()).toString().trim();
        System.out.printf("GOT group=%s body=%s size=%d tag=%s keys=%s properties=%s sequence=%s messageGroup=%s id=%s attempt=%d at=%d%n",
            group, body, message.getBody().remaining(), message.getTag().orElse(""), String.join(",", message.getKeys()),
            String.join(",", new TreeSet<>(message.getProperties().keySet())), message.getProperties().get("SequenceId"),
            message.getMessageGroup().orElse(""), message.getMessageId(), message.getDeliveryAttempt(), System.currentTimeMillis());
        return body;
    }
}
