package retrorocket;

import java.io.BufferedReader;
import java.io.FileInputStream;
import java.io.IOException;
import java.io.InputStreamReader;
import java.util.HashMap;
import java.util.Map;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/** An account's key and secret. */
final class Account {
    private static final String KEY_VARIABLE = "ROCKETMQ_ACCESS_KEY";
    private static final String SECRET_VARIABLE = "ROCKETMQ_SECRET_KEY";
    /** A line of tools.yml or of a .properties file, with any byte order mark, quotes and comment. */
    private static final Pattern LINE = Pattern.compile(
        "[\\uFEFF\\s]*(accessKey|secretKey)\\s*[:=]\\s*(?:\"(.*?)\"|'(.*?)'|(.*?))(?:\\s+#.*)?\\s*");

    final String key;
    final String secret;

    Account(String key, String secret) {
        if (isEmpty(key) || isEmpty(secret)) {
            throw new IllegalArgumentException("an account needs a key and a secret");
        }
        this.key = key;
        this.secret = secret;
    }

    static Account fromEnvironment() {
        String key = System.getenv(KEY_VARIABLE);
        String secret = System.getenv(SECRET_VARIABLE);
        if (isEmpty(key) || isEmpty(secret)) {
            throw new IllegalArgumentException("set " + KEY_VARIABLE + " and " + SECRET_VARIABLE + ", or name a file");
        }
        return new Account(key, secret);
    }

    static Account fromFile(String path) throws IOException {
        Map<String, String> values = new HashMap<String, String>();
        BufferedReader reader = new BufferedReader(new InputStreamReader(new FileInputStream(path), "UTF-8"));
        try {
            for (String line = reader.readLine(); line != null; line = reader.readLine()) {
                Matcher match = LINE.matcher(line);
                if (match.matches()) {
                    values.put(match.group(1), valueOf(match));
                }
            }
        } finally {
            reader.close();
        }
        if (isEmpty(values.get("accessKey")) || isEmpty(values.get("secretKey"))) {
            throw new IOException(path + " lacks accessKey or secretKey, or is not in UTF-8");
        }
        return new Account(values.get("accessKey"), values.get("secretKey"));
    }

    private static String valueOf(Matcher match) {
        if (match.group(2) != null) {
            return match.group(2).replaceAll("\\\\([\"\\\\])", "$1");
        }
        return match.group(3) != null ? match.group(3).replace("''", "'") : match.group(4);
    }

    private static boolean isEmpty(String text) {
        return text == null || text.isEmpty();
    }
}
