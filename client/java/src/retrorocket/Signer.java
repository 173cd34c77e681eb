package retrorocket;

import java.nio.charset.Charset;
import java.security.GeneralSecurityException;
import java.util.HashMap;
import java.util.Map;
import java.util.TreeMap;
import javax.crypto.Mac;
import javax.crypto.spec.SecretKeySpec;

/** Makes Apache's signature. It names no class of the client, so it serves one from any class loader. */
final class Signer {
    private static final Charset UTF_8 = Charset.forName("UTF-8");
    private static final String ALGORITHM = "HmacSHA1";
    private static final String ACCESS_KEY = "AccessKey";
    private static final String SIGNATURE = "Signature";
    private static final String BASE64_DIGITS = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

    private final String accessKey;
    private final SecretKeySpec secret;

    Signer(Account account) {
        accessKey = account.key;
        secret = new SecretKeySpec(account.secret.getBytes(UTF_8), ALGORITHM);
    }

    /** Returns a request's fields with the key and the signature. Either argument may be null. */
    HashMap<String, String> signed(Map<String, String> fields, byte[] body) {
        TreeMap<String, String> sorted = new TreeMap<String, String>();
        if (fields != null) {
            sorted.putAll(fields);
        }
        // A request that is sent again still has its last signature.
        sorted.remove(SIGNATURE);
        sorted.put(ACCESS_KEY, accessKey);

        Mac mac = newMac();
        for (String value : sorted.values()) {
            if (value != null) {
                mac.update(value.getBytes(UTF_8));
            }
        }
        mac.update(body);
        HashMap<String, String> signed = new HashMap<String, String>(sorted);
        signed.put(SIGNATURE, base64(mac.doFinal()));
        return signed;
    }

    /** Whether the application's own hook has named another account. */
    boolean isOfOtherAccount(Map<String, String> fields) {
        String named = fields == null ? null : fields.get(ACCESS_KEY);
        return named != null && !named.equals(accessKey);
    }

    private Mac newMac() {
        try {
            Mac mac = Mac.getInstance(ALGORITHM);
            mac.init(secret);
            return mac;
        } catch (GeneralSecurityException error) {
            throw new IllegalStateException("this JVM lacks " + ALGORITHM, error);
        }
    }

    /** No encoder is in every Java from 6 on. */
    private static String base64(byte[] bytes) {
        StringBuilder text = new StringBuilder();
        for (int start = 0; start < bytes.length; start += 3) {
            int count = Math.min(3, bytes.length - start);
            int bits = 0;
            for (int index = 0; index < count; index++) {
                bits |= (bytes[start + index] & 0xFF) << (16 - 8 * index);
            }
            for (int digit = 0; digit < 4; digit++) {
                text.append(digit <= count ? BASE64_DIGITS.charAt((bits >> (18 - 6 * digit)) & 0x3F) : '=');
            }
        }
        return text.toString();
    }
}
