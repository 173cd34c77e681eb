import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Method;
import java.lang.reflect.Modifier;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Paths;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;

/**
 * Runs scenarios side by side against any cluster: Suite NAME_SERVERS REPORT_FILE [NAME... | -NAME...].
 * Names select scenarios, or with a minus leave them out. The report is JUnit XML.
 */
public final class Suite {
    private Suite() {}

    public static void main(String[] args) throws Exception {
        App first = new App(args[0], "warm-up");
        App.warmUp(first.producer());
        first.stop();

        List<String> filters = Arrays.asList(args).subList(2, args.length);
        boolean onlyExcludes = filters.stream().allMatch(filter -> filter.startsWith("-"));
        ExecutorService pool = Executors.newFixedThreadPool(8);
        Map<String, Future<String>> failures = new TreeMap<>();
        List<Method> scenarios = new ArrayList<>(Arrays.asList(Scenarios.class.getDeclaredMethods()));
        scenarios.addAll(Arrays.asList(Generation.Extra.class.getDeclaredMethods()));
        if (!onlyExcludes) {
            scenarios.addAll(Arrays.asList(Outage.class.getDeclaredMethods()));
        }
        for (Method scenario : scenarios) {
            String name = scenario.getName();
            boolean selected = onlyExcludes ? !filters.contains("-" + name) : filters.contains(name);
            if (selected && Modifier.isPublic(scenario.getModifiers())) {
                failures.put(name, pool.submit(() -> run(scenario, args[0])));
            }
        }
        StringBuilder cases = new StringBuilder();
        int failed = 0;
        for (Map.Entry<String, Future<String>> entry : failures.entrySet()) {
            String failure = entry.getValue().get();
            // Each line of a failure is marked, so that it can be told from the clients' own logging.
            String verdict = failure == null ? "PASS " + entry.getKey() : failure.replaceAll("(?m)^", "FAIL " + entry.getKey() + ": ");
            System.out.println(verdict);
            cases.append("<testcase classname=\"Scenarios\" name=\"").append(entry.getKey()).append("\">");
            if (failure != null) {
                failed++;
                String text = failure.replace("&", "&amp;").replace("<", "&lt;").replaceAll("[\\p{Cntrl}&&[^\n\t]]", "?");
                cases.append("<failure>").append(text).append("</failure>");
            }
            cases.append("</testcase>\n");
        }
        String report = String.format("<testsuite name=\"conformance\" tests=\"%d\" failures=\"%d\">%n%s</testsuite>%n",
            failures.size(), failed, cases);
        Files.write(Paths.get(args[1]), report.getBytes(StandardCharsets.UTF_8));
        System.out.printf("scenarios: %d passed, %d failed%n", failures.size() - failed, failed);
        Runtime.getRuntime().halt(failed == 0 && !failures.isEmpty() ? 0 : 1);
    }

    /** Returns the failure, or null. */
    private static String run(Method scenario, String nameServers) throws Exception {
        App app = new App(nameServers, scenario.getName());
        try {
            scenario.invoke(null, app);
            return null;
        } catch (InvocationTargetException failure) {
            return describe(failure.getCause());
        } finally {
            app.stop();
        }
    }

    /** The failure, the lines of the scenario that led to it, and its causes. */
    private static String describe(Throwable failure) {
        StringBuilder text = new StringBuilder(failure.toString());
        for (StackTraceElement frame : failure.getStackTrace()) {
            boolean isOurs = !frame.getClassName().contains(".");
            if (isOurs && !frame.getClassName().equals("Suite")) {
                text.append("\n  at ").append(frame);
            }
        }
        for (Throwable cause = failure.getCause(); cause != null; cause = cause.getCause()) {
            text.append("\ncaused by ").append(cause);
        }
        return text.toString();
    }
}
