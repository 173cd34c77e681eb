import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Paths;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.rocketmq.filter.SqlFilter;
import org.apache.rocketmq.filter.expression.EvaluationContext;
import org.apache.rocketmq.filter.expression.Expression;

/**
 * Runs Apache's filter: SqlOracle EXPRESSIONS MESSAGES. Both files have one item a line, and a message is
 * name=value;name=value. For each expression it prints "refused", or a letter for each message: true, false, unknown, error.
 */
public final class SqlOracle {
    private SqlOracle() {}

    private static final class Properties implements EvaluationContext {
        private final Map<String, Object> values = new HashMap<>();

        @Override
        public Object get(String name) {
            return values.get(name);
        }

        @Override
        public Map<String, Object> keyValues() {
            return values;
        }
    }

    public static void main(String[] args) throws Exception {
        List<Properties> messages = new ArrayList<>();
        for (String line : Files.readAllLines(Paths.get(args[1]), StandardCharsets.UTF_8)) {
            Properties message = new Properties();
            for (String pair : line.split(";")) {
                message.values.put(pair.split("=")[0], pair.split("=")[1]);
            }
            messages.add(message);
        }
        StringBuilder out = new StringBuilder();
        for (String text : Files.readAllLines(Paths.get(args[0]), StandardCharsets.UTF_8)) {
            out.append("SQL ").append(outcomes(text, messages)).append('\n');
        }
        System.out.print(out);
    }

    private static String outcomes(String text, List<Properties> messages) {
        Expression expression;
        try {
            expression = new SqlFilter().compile(text);
        } catch (Exception refusal) {
            return "refused";
        }
        StringBuilder letters = new StringBuilder();
        for (Properties message : messages) {
            try {
                Object result = expression.evaluate(message);
                letters.append(result == null ? 'u' : result.toString().charAt(0));
            } catch (Exception error) {
                letters.append('e');
            }
        }
        return letters.toString();
    }
}
