import java.lang.reflect.Method;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.List;
import java.util.Random;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.FutureTask;
import java.util.concurrent.TimeUnit;
import java.util.function.Function;
import org.apache.rocketmq.client.ClientConfig;
import org.apache.rocketmq.client.consumer.DefaultLitePullConsumer;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.MessageSelector;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.ConsumeOrderlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.consumer.listener.MessageListenerOrderly;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.LocalTransactionState;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.producer.TransactionListener;
import org.apache.rocketmq.client.producer.TransactionMQProducer;
import org.apache.rocketmq.client.utils.MessageUtil;
import org.apache.rocketmq.acl.common.AclClientRPCHook;
import org.apache.rocketmq.acl.common.SessionCredentials;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;

/** The calls that differ between client generations, for 4.x and 5.x. */
final class Generation {
    private Generation() {}

    interface Transactions {
        SendResult send(Message message, LocalTransactionState decision) throws Exception;
    }

    /** Scenarios that only later clients can run. */
    public static final class Extra {
        private Extra() {}

        public static void batchSend(App app) throws Exception {
            DefaultMQProducer producer = app.producerWithTopic(1);
            App.equal(0L, producer.send(Arrays.asList(app.message("A", "one"), app.message("B", "two"), app.message("A", "three"))).getQueueOffset());
            Scenarios.expect(App.collect(app.consumer("A")), "one", "three");
        }

        public static void litePull(App app) throws Exception {
            app.producerWithTopic(2).send(app.message("A", "lite"));
            DefaultLitePullConsumer consumer = new DefaultLitePullConsumer(app.group);
            consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
            app.configure(consumer, consumer::shutdown).subscribe(app.topic, "*");
            consumer.start();
            List<MessageExt> received = new ArrayList<>();
            App.await("the message", () -> received.addAll(consumer.poll(200)));
            Scenarios.expect(received, "lite");
        }

        public static void clientRetryLimit(App app) throws Exception {
            DefaultMQProducer producer = app.producerWithTopic(1);
            MessageQueue queue = producer.send(app.message("A", "poison")).getMessageQueue();
            DefaultMQPushConsumer consumer = app.consumer("*");
            consumer.setMaxReconsumeTimes(1);
            consumer.registerMessageListener((MessageListenerOrderly) (messages, context) -> ConsumeOrderlyStatus.SUSPEND_CURRENT_QUEUE_A_MOMENT);
            consumer.start();
            App.await("the dead letter", () -> producer.maxOffset(new MessageQueue("%DLQ%" + app.group, queue.getBrokerName(), 0)) == 1);
        }

        /** Needs maxMessageSize above 4 MiB. */
        public static void largeBody(App app) throws Exception {
            byte[] body = new byte[4 << 20];
            new Random(2).nextBytes(body);
            app.producerWithTopic(1).send(new Message(app.topic, body.clone()), 30_000);
            List<MessageExt> received = App.collect(app.consumer("*"));
            App.await("the message", () -> !received.isEmpty());
            App.check(Arrays.equals(body, received.get(0).getBody()), "the body changed");
        }

        /** Needs traceTopicEnable. */
        public static void trace(App app) throws Exception {
            DefaultMQProducer observer = app.producerWithTopic(1);
            DefaultMQProducer traced = new DefaultMQProducer("traced-" + app.topic, true, null);
            app.configure(traced, traced::shutdown).start();
            String id = traced.send(app.message("A", "traced")).getMsgId();
            DefaultMQPushConsumer consumer = new DefaultMQPushConsumer(app.group, true, null);
            consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
            app.configure(consumer, consumer::shutdown).subscribe(app.topic, "*");
            Scenarios.expect(App.collect(consumer), "traced");
            App.await("the traces of the send and of the delivery", () -> {
                try {
                    String traces = App.bodies(observer.queryMessage("RMQ_SYS_TRACE_TOPIC", id, 8, 0, Long.MAX_VALUE).getMessageList()).toString();
                    return traces.contains("Pub\u0001") && traces.contains("SubAfter\u0001");
                } catch (MQClientException notYet) {
                    return false;
                }
            });
        }

        /** Needs enablePropertyFilter. */
        public static void sqlFilter(App app) throws Exception {
            DefaultMQProducer producer = app.producerWithTopic(1);
            for (String total : new String[] {"9", "120", "many", "300"}) {
                Message bill = app.message("A", total);
                bill.putUserProperty("total", total);
                producer.send(bill);
            }
            DefaultMQPushConsumer consumer = app.consumer("*");
            consumer.subscribe(app.topic, MessageSelector.bySql("TAGS = 'A' AND total BETWEEN 100 AND 500"));
            Scenarios.expect(App.collect(consumer), "120", "300");

            DefaultLitePullConsumer puller = new DefaultLitePullConsumer("lite-" + app.group);
            puller.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
            app.configure(puller, puller::shutdown).subscribe(app.topic, MessageSelector.bySql("total < 100"));
            puller.start();
            List<MessageExt> pulled = new ArrayList<>();
            App.await("the message", () -> pulled.addAll(puller.poll(200)));
            Scenarios.expect(pulled, "9");
        }

        /** Needs enablePropertyFilter. */
        public static void badSql(App app) throws Exception {
            app.producerWithTopic(1);
            DefaultMQPushConsumer consumer = app.consumer("*");
            consumer.subscribe(app.topic, MessageSelector.bySql("a LIKE 'x%'"));
            App.refused("at position 3", () -> App.collect(consumer));
        }

        public static void requestReply(App app) throws Exception {
            DefaultMQProducer requester = app.producerWithTopic(1);
            DefaultMQProducer responder = app.producer();
            List<MessageExt> questions = App.collect(app.consumer("*"));
            // The form with a callback reports the send's success as an empty reply, so this one blocks on a thread.
            FutureTask<Message> answer = new FutureTask<>(() -> requester.request(app.message("A", "question"), 60_000));
            new Thread(answer).start();
            App.await("the question", () -> !questions.isEmpty());
            // This is long enough to be compressed.
            String text = String.join("", Collections.nCopies(1000, "answer"));
            responder.send(MessageUtil.createReplyMessage(questions.get(0), text.getBytes(StandardCharsets.UTF_8)));
            App.equal(text, App.body(answer.get(90, TimeUnit.SECONDS)));
        }

        /** Needs defaultMessageRequestMode=POP. Only 5.x can pop, so the call is looked up by name. */
        public static void pop(App app) throws Exception {
            DefaultMQProducer producer = app.producerWithTopic(1);
            Set<Integer> members = ConcurrentHashMap.newKeySet();
            List<Integer> tries = new CopyOnWriteArrayList<>();
            for (int member : new int[] {0, 1}) {
                DefaultMQPushConsumer consumer = app.consumer("A");
                DefaultMQPushConsumer.class.getMethod("setClientRebalance", boolean.class).invoke(consumer, false);
                consumer.registerMessageListener((MessageListenerConcurrently) (messages, context) -> {
                    MessageExt message = messages.get(0);
                    members.add(member);
                    if (!App.body(message).equals("poison")) {
                        return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
                    }
                    tries.add(message.getReconsumeTimes());
                    return tries.size() > 1 ? ConsumeConcurrentlyStatus.CONSUME_SUCCESS : ConsumeConcurrentlyStatus.RECONSUME_LATER;
                });
                consumer.start();
            }
            producer.send(app.message("A", "poison"));
            App.await("both members to get messages of the one queue", () -> producer.send(app.message("A", "plain")) != null && members.size() == 2);
            App.await("the retry", () -> tries.size() > 1);
            App.equal(Arrays.asList(0, 1), tries);
        }

        /** Needs recallMessageEnable. Only 5.x can recall, so the calls are looked up by name. */
        public static void recall(App app) throws Exception {
            DefaultMQProducer producer = app.producerWithTopic(1);
            Message timed = app.message("A", "recalled");
            timed.getProperties().put("TIMER_DELAY_SEC", "3600");
            SendResult sent = producer.send(timed);
            Object handle = SendResult.class.getMethod("getRecallHandle").invoke(sent);
            Method recall = DefaultMQProducer.class.getMethod("recallMessage", String.class, String.class);
            App.equal(sent.getMsgId(), recall.invoke(producer, app.topic, handle));
        }

        public static void credentialsAreIgnored(App app) throws Exception {
            MessageQueue queue = app.firstQueue(app.producerWithTopic(1));
            SessionCredentials credentials = new SessionCredentials("user", "not-a-secret");
            DefaultMQProducer signed = new DefaultMQProducer("signed-" + app.topic, new AclClientRPCHook(credentials));
            app.configure(signed, signed::shutdown).start();
            signed.send(app.message("A", "signed"), queue);
            Scenarios.expect(App.collect(app.consumer("*")), "signed");
        }
    }

    static void setCallTimeout(ClientConfig client, int millis) {
        client.setMqClientApiTimeout(millis);
    }

    static void createTopic(DefaultMQProducer producer, String topic, int queues) throws Exception {
        producer.getDefaultMQProducerImpl().createTopic("TBW102", topic, queues);
    }

    static MessageExt view(DefaultMQProducer producer, SendResult sent) throws Exception {
        return producer.viewMessage(sent.getMessageQueue().getTopic(), sent.getMsgId());
    }

    static Transactions transactions(App app, Function<MessageExt, LocalTransactionState> check) throws Exception {
        TransactionMQProducer producer = new TransactionMQProducer("transactions-" + app.topic);
        producer.setTransactionListener(new TransactionListener() {
            @Override
            public LocalTransactionState executeLocalTransaction(Message message, Object decision) {
                return (LocalTransactionState) decision;
            }

            @Override
            public LocalTransactionState checkLocalTransaction(MessageExt message) {
                return check.apply(message);
            }
        });
        app.configure(producer, producer::shutdown).start();
        return producer::sendMessageInTransaction;
    }

    static void subscribeToClass(DefaultMQPushConsumer consumer, String topic, String file) {
        throw new UnsupportedOperationException("class filters are tested with 3.x only");
    }
}
