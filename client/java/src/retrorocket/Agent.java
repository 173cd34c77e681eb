package retrorocket;

import java.io.IOException;
import java.lang.instrument.ClassFileTransformer;
import java.lang.instrument.Instrumentation;
import java.security.ProtectionDomain;

/**
 * Signs the requests of every RocketMQ 3.x client in a JVM: -javaagent:retrorocket-signer.jar[=FILE].
 *
 * <p>Each client is entered in one table before it starts. The agent has the client make that table as an
 * {@link InstanceTable}, which gives the hook to whatever is entered.
 */
public final class Agent implements ClassFileTransformer {
    private static final String MANAGER = "com/alibaba/rocketmq/client/impl/MQClientManager";
    private static final String TABLE = "java/util/concurrent/ConcurrentHashMap";

    private Agent() {}

    /** Without a file, the account is in ROCKETMQ_ACCESS_KEY and ROCKETMQ_SECRET_KEY. */
    public static void premain(String file, Instrumentation instrumentation) {
        try {
            boolean hasFile = file != null && !file.isEmpty();
            InstanceTable.signer = new Signer(hasFile ? Account.fromFile(file) : Account.fromEnvironment());
        } catch (IOException error) {
            refuseToStart(error);
        } catch (IllegalArgumentException error) {
            refuseToStart(error);
        }
        instrumentation.addTransformer(new Agent());
    }

    private static void refuseToStart(Exception error) {
        System.err.println("retrorocket-signer: no account: " + error.getMessage());
        System.exit(1);
    }

    static void warnOfNoSignatures(Object cause) {
        System.err.println("retrorocket-signer: this client's requests are not signed: " + cause);
    }

    @Override
    public byte[] transform(ClassLoader loader, String name, Class<?> redefined, ProtectionDomain domain, byte[] bytes) {
        if (!MANAGER.equals(name)) {
            return null;
        }
        String replacement = InstanceTable.class.getName();
        try {
            Class.forName(replacement, false, loader);
            return new ClassFile(bytes).withNewReplaced(TABLE, replacement.replace('.', '/'));
        } catch (ClassNotFoundException error) {
            warnOfNoSignatures("its class loader cannot see the package retrorocket");
        } catch (IOException error) {
            warnOfNoSignatures(error.getMessage());
        }
        return null;
    }
}
