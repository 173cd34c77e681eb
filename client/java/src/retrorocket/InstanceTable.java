package retrorocket;

import java.lang.reflect.InvocationHandler;
import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Method;
import java.lang.reflect.Proxy;
import java.util.HashMap;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;

/**
 * The client's table of its instances, under the {@link Agent}. It is public only because the client has to make it.
 * The client may come from another class loader, so its classes are reached by reflection.
 */
public final class InstanceTable extends ConcurrentHashMap<Object, Object> {
    private static final long serialVersionUID = 1;
    private static final String HOOK = "com.alibaba.rocketmq.remoting.RPCHook";

    static volatile Signer signer;

    @Override
    public Object putIfAbsent(Object clientId, Object instance) {
        try {
            installHook(instance);
        } catch (Exception error) {
            Agent.warnOfNoSignatures(error);
        }
        return super.putIfAbsent(clientId, instance);
    }

    private static void installHook(Object instance) throws Exception {
        Class<?> hookType = Class.forName(HOOK, false, instance.getClass().getClassLoader());
        Object remoting = call(call(instance, "getMQClientAPIImpl"), "getRemotingClient");
        Hook hook = new Hook(call(remoting, "getRPCHook"));
        Object proxy = Proxy.newProxyInstance(hookType.getClassLoader(), new Class<?>[] {hookType}, hook);
        remoting.getClass().getMethod("registerRPCHook", hookType).invoke(remoting, proxy);
    }

    private static Object call(Object target, String method) throws Exception {
        return target.getClass().getMethod(method).invoke(target);
    }

    /** A client has room for one hook, so this first runs the application's own. */
    private static final class Hook implements InvocationHandler {
        private final Object applications;

        Hook(Object applications) {
            this.applications = applications;
        }

        @Override
        public Object invoke(Object proxy, Method method, Object[] arguments) throws Throwable {
            try {
                if (method.getDeclaringClass() == Object.class) {
                    return method.invoke(this, arguments);
                }
                if (applications != null) {
                    method.invoke(applications, arguments);
                }
                if (method.getName().equals("doBeforeRequest")) {
                    sign(arguments[1]);
                }
                return null;
            } catch (InvocationTargetException error) {
                throw error.getCause();
            }
        }

        private static void sign(Object request) throws Exception {
            call(request, "makeCustomHeaderToNet");
            @SuppressWarnings("unchecked")
            Map<String, String> fields = (Map<String, String>) call(request, "getExtFields");
            if (!signer.isOfOtherAccount(fields)) {
                Object signed = signer.signed(fields, (byte[]) call(request, "getBody"));
                request.getClass().getMethod("setExtFields", HashMap.class).invoke(request, signed);
            }
        }
    }
}
