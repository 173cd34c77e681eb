import com.alibaba.rocketmq.common.filter.MessageFilter;
import com.alibaba.rocketmq.common.message.MessageDecoder;
import com.alibaba.rocketmq.common.message.MessageExt;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Paths;
import java.util.List;

/** Runs the compiled filters F0, F1... on records, and prints each outcome in hex: FilterOracle RECORDS COUNT. */
public final class FilterOracle {
    private FilterOracle() {}

    public static void main(String[] args) throws Exception {
        List<MessageExt> messages = MessageDecoder.decodes(ByteBuffer.wrap(Files.readAllBytes(Paths.get(args[0]))));
        ClassLoader loader = new java.net.URLClassLoader(new java.net.URL[] {Paths.get(".").toUri().toURL()});
        StringBuilder out = new StringBuilder();
        for (int number = 0; number < Integer.parseInt(args[1]); number++) {
            MessageFilter filter = (MessageFilter) loader.loadClass("F" + number).getConstructor().newInstance();
            for (MessageExt message : messages) {
                String outcome = String.valueOf(outcome(filter, message).codePoints()
                        .map(point -> Character.getType(point) == Character.SURROGATE ? 0xFFFD : point)
                        .collect(StringBuilder::new, StringBuilder::appendCodePoint, StringBuilder::append));
                out.append("HEX ").append(javax.xml.bind.DatatypeConverter.printHexBinary(outcome.getBytes(StandardCharsets.UTF_8))).append('\n');
            }
        }
        System.out.print(out);
    }

    private static String outcome(MessageFilter filter, MessageExt message) {
        try {
            return Boolean.toString(filter.match(message));
        } catch (IllegalStateException shown) {
            return "=" + shown.getMessage();
        } catch (RuntimeException thrown) {
            return thrown.getClass().getSimpleName();
        }
    }
}
