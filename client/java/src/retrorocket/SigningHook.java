package retrorocket;

import com.alibaba.rocketmq.remoting.RPCHook;
import com.alibaba.rocketmq.remoting.protocol.RemotingCommand;
import java.io.IOException;

/**
 * Signs the requests of a RocketMQ 3.x client with an account. Pass it to the constructor of a producer or a consumer.
 *
 * <p>Clients with the same instance name share a connection, and the hook of whichever started first. So two accounts
 * in one process need two instance names.
 */
public final class SigningHook implements RPCHook {
    private final Signer signer;

    public SigningHook(String accessKey, String secretKey) {
        this(new Account(accessKey, secretKey));
    }

    private SigningHook(Account account) {
        signer = new Signer(account);
    }

    /** Takes the account from ROCKETMQ_ACCESS_KEY and ROCKETMQ_SECRET_KEY. */
    public static SigningHook fromEnvironment() {
        return new SigningHook(Account.fromEnvironment());
    }

    /** Takes the account from a file with the lines "accessKey: ..." and "secretKey: ...". */
    public static SigningHook fromFile(String path) throws IOException {
        return new SigningHook(Account.fromFile(path));
    }

    @Override
    public void doBeforeRequest(String address, RemotingCommand request) {
        request.makeCustomHeaderToNet();
        request.setExtFields(signer.signed(request.getExtFields(), request.getBody()));
    }

    @Override
    public void doAfterResponse(String address, RemotingCommand request, RemotingCommand response) {}
}
