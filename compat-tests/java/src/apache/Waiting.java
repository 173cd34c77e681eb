import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.LocalTransactionState;
import org.apache.rocketmq.common.message.Message;

/**
 * Leaves one transaction open and one timer waiting on an Apache 5 broker, beside one of each that is done: Waiting
 * NAME_SERVER.
 */
public final class Waiting {
    private Waiting() {}

    public static void main(String[] args) throws Exception {
        App app = new App(args[0], "waiting");
        DefaultMQProducer producer = app.producerWithTopic(1);
        Generation.Transactions transactions = Generation.transactions(app, message -> LocalTransactionState.UNKNOW);
        transactions.send(app.message("A", "committed"), LocalTransactionState.COMMIT_MESSAGE);
        transactions.send(app.message("A", "open"), LocalTransactionState.UNKNOW);
        for (String seconds : new String[] {"1", "3600"}) {
            Message timed = app.message("A", "timed");
            timed.getProperties().put("TIMER_DELAY_SEC", seconds);
            producer.send(timed);
        }
        App.await("the two that are done", () -> producer.maxOffset(app.firstQueue(producer)) == 2);
        Runtime.getRuntime().halt(0);
    }
}
