import java.util.Scanner;
import org.apache.rocketmq.tools.command.MQAdminStartup;

/** Runs each line of input as the stock mqadmin would, and prints DONE. One JVM saves seconds a command. */
public final class Tools {
    private Tools() {}

    public static void main(String[] args) {
        System.setErr(System.out);
        Scanner input = new Scanner(System.in, "UTF-8");
        while (input.hasNextLine()) {
            MQAdminStartup.main(input.nextLine().split(" "));
            System.out.println("\nDONE");
        }
    }
}
