package scenarios;

import java.util.Arrays;
import java.util.Collections;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.CopyOnWriteArrayList;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendCallback;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.spring.annotation.ConsumeMode;
import org.apache.rocketmq.spring.annotation.MessageModel;
import org.apache.rocketmq.spring.annotation.RocketMQMessageListener;
import org.apache.rocketmq.spring.annotation.RocketMQTransactionListener;
import org.apache.rocketmq.spring.annotation.SelectorType;
import org.apache.rocketmq.spring.core.RocketMQListener;
import org.apache.rocketmq.spring.core.RocketMQLocalRequestCallback;
import org.apache.rocketmq.spring.core.RocketMQLocalTransactionListener;
import org.apache.rocketmq.spring.core.RocketMQLocalTransactionState;
import org.apache.rocketmq.spring.core.RocketMQReplyListener;
import org.apache.rocketmq.spring.core.RocketMQTemplate;
import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.SpringBootApplication;
import org.springframework.messaging.Message;
import org.springframework.messaging.support.MessageBuilder;
import org.springframework.stereotype.Component;

/** The conformance scenarios on the Spring Boot starter: SpringScenarios NAME_SERVER. Each uses the topic of its name. */
@SpringBootApplication
public class SpringScenarios {
    private static final Map<String, List<String>> RECEIVED = new ConcurrentHashMap<>();

    /** Keeps each body by topic, and refuses "poison" once. */
    static class Keeper implements RocketMQListener<MessageExt> {
        @Override
        public void onMessage(MessageExt message) {
            String body = new String(message.getBody());
            if (body.equals("poison") && message.getReconsumeTimes() == 0) {
                throw new IllegalStateException("refused once, as the scenario intends");
            }
            received(message.getTopic()).add(body);
        }
    }

    @Component
    @RocketMQMessageListener(topic = "sendModes", consumerGroup = "sendModes", selectorExpression = "A")
    static class SendModes extends Keeper {}

    @Component
    @RocketMQMessageListener(topic = "orderly", consumerGroup = "orderly", consumeMode = ConsumeMode.ORDERLY)
    static class Orderly extends Keeper {}

    @Component
    @RocketMQMessageListener(topic = "broadcast", consumerGroup = "broadcast", messageModel = MessageModel.BROADCASTING)
    static class Broadcast extends Keeper {}

    @Component
    @RocketMQMessageListener(topic = "retry", consumerGroup = "retry")
    static class Retry extends Keeper {}

    @Component
    @RocketMQMessageListener(topic = "delay", consumerGroup = "delay")
    static class Delay extends Keeper {}

    @Component
    @RocketMQMessageListener(topic = "transactions", consumerGroup = "transactions")
    static class Transactions extends Keeper {}

    @Component
    @RocketMQMessageListener(topic = "timer", consumerGroup = "timer")
    static class Timer extends Keeper {}

    @Component
    @RocketMQMessageListener(topic = "sql", consumerGroup = "sql", selectorType = SelectorType.SQL92, selectorExpression = "total > 100")
    static class Sql extends Keeper {}

    @Component
    @RocketMQMessageListener(topic = "request", consumerGroup = "request")
    static class Responder implements RocketMQReplyListener<String, String> {
        @Override
        public String onMessage(String question) {
            return "answer to " + question;
        }
    }

    @RocketMQTransactionListener
    @SuppressWarnings("rawtypes")
    static class Decider implements RocketMQLocalTransactionListener {
        @Override
        public RocketMQLocalTransactionState executeLocalTransaction(Message message, Object decision) {
            return (RocketMQLocalTransactionState) decision;
        }

        @Override
        public RocketMQLocalTransactionState checkLocalTransaction(Message message) {
            return RocketMQLocalTransactionState.COMMIT;
        }
    }

    public static void main(String[] args) {
        try {
            warmUp(args[0]);
            run(SpringApplication.run(SpringScenarios.class, "--rocketmq.name-server=" + args[0], "--rocketmq.producer.group=spring",
                "--rocketmq.pull-consumer.group=pull", "--rocketmq.pull-consumer.topic=pull").getBean(RocketMQTemplate.class));
            Runtime.getRuntime().halt(0);
        } catch (Throwable failure) {
            failure.printStackTrace();
            Runtime.getRuntime().halt(1);
        }
    }

    /** On a busy machine, a new JVM can spend the 3 s that the starter's clients give a call on loading classes. */
    private static void warmUp(String nameServer) throws MQClientException {
        DefaultMQProducer producer = new DefaultMQProducer("warm-up");
        producer.setNamesrvAddr(nameServer);
        producer.setMqClientApiTimeout(30_000);
        producer.start();
        producer.fetchPublishMessageQueues("sendModes");
        producer.shutdown();
    }

    private static void run(RocketMQTemplate template) throws Exception {
        template.syncSend("sendModes:B", "filtered");
        template.syncSend("sendModes:A", "sync");
        CompletableFuture<SendResult> answer = new CompletableFuture<>();
        template.asyncSend("sendModes:A", "async", new SendCallback() {
            @Override
            public void onSuccess(SendResult result) {
                answer.complete(result);
            }

            @Override
            public void onException(Throwable failure) {
                answer.completeExceptionally(failure);
            }
        });
        template.sendOneWay("sendModes:A", "oneway");
        List<String> steps = Arrays.asList("c", "a", "d", "b");
        steps.forEach(step -> template.syncSendOrderly("orderly", step, "order-1"));
        template.syncSend("retry", "poison");
        template.syncSend("pull", "pulled");
        template.syncSend("delay", MessageBuilder.withPayload("later").build(), 3000, 1);
        for (RocketMQLocalTransactionState decision : RocketMQLocalTransactionState.values()) {
            template.sendMessageInTransaction("transactions", MessageBuilder.withPayload(decision.name()).build(), decision);
        }
        template.syncSendDelayTimeSeconds("timer", "timed", 1);
        for (int total : new int[] {9, 120}) {
            template.syncSend("sql", MessageBuilder.withPayload("total " + total).setHeader("total", total).build());
        }
        String id = template.syncSend("lookup", "found").getMsgId();

        await("sendModes", () -> answer.get() != null && holds("sendModes", "sync", "async", "oneway"));
        await("orderly", () -> received("orderly").equals(steps));
        await("pull", () -> template.receive(String.class).equals(Collections.singletonList("pulled")));
        await("lookup", () -> new String(template.getProducer().viewMessage("lookup", id).getBody()).equals("found"));
        await("delay", () -> holds("delay", "later"));
        await("timer", () -> holds("timer", "timed"));
        await("sql", () -> holds("sql", "total 120"));
        await("request", () -> "answer to why".equals(request(template, "why").get()));
        // A new broadcasting member starts at the end, so it is sent to until it hears.
        await("broadcast", () -> template.syncSend("broadcast", "news") != null && received("broadcast").contains("news"));
        await("transactions", () -> holds("transactions", "COMMIT", "UNKNOWN"));
        await("retry", () -> holds("retry", "poison"));
    }

    /** In this starter's client, the forms without a hash key or a callback return before the reply has come. */
    private static CompletableFuture<String> request(RocketMQTemplate template, String question) {
        CompletableFuture<String> answer = new CompletableFuture<>();
        template.sendAndReceive("request", question, new RocketMQLocalRequestCallback<String>() {
            @Override
            public void onSuccess(String reply) {
                answer.complete(reply);
            }

            @Override
            public void onException(Throwable failure) {
                answer.completeExceptionally(failure);
            }
        }, "key", 60_000);
        return answer;
    }

    private static List<String> received(String topic) {
        return RECEIVED.computeIfAbsent(topic, absent -> new CopyOnWriteArrayList<>());
    }

    private static boolean holds(String topic, String... bodies) {
        return received(topic).size() == bodies.length && received(topic).containsAll(Arrays.asList(bodies));
    }

    private static void await(String scenario, Callable<Boolean> condition) throws Exception {
        long deadline = System.currentTimeMillis() + 90_000;
        while (!condition.call()) {
            if (System.currentTimeMillis() > deadline) {
                throw new AssertionError("waited in vain for " + scenario + "; received " + RECEIVED);
            }
            Thread.sleep(50);
        }
        System.out.println("PASS " + scenario);
    }
}
