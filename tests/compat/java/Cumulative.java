import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.pulsar.client.api.SubscriptionInitialPosition;

/**
 * One consumer of the replicated subscription "s", which acknowledges cumulatively, as the client does by default.
 *
 * <p>Usage: Cumulative SERVICE_URL TOPIC. Each line of input has runs of numbers, such as "0-20 30-50", without their
 * ends. It answers "received" once messages with all of those have reached the application.
 */
final class Cumulative {
    public static void main(String[] args) {
        try {
            run(args[0], args[1]);
        } catch (Exception | AssertionError failure) {
            failure.printStackTrace();
            System.exit(1);
        }
        System.out.println("closed");
        System.exit(0);
    }

    private static void run(String url, String topic) throws Exception {
        Set<Integer> received = ConcurrentHashMap.newKeySet();
        var builder = Scenario.connect(url).build().newConsumer().topic(topic).subscriptionName("s");
        builder.subscriptionInitialPosition(SubscriptionInitialPosition.Earliest).replicateSubscriptionState(true);
        builder.messageListener((consumer, message) -> {
            consumer.acknowledgeCumulativeAsync(message);
            received.add(Integer.valueOf(new String(message.getData(), StandardCharsets.UTF_8)));
        });
        builder.subscribe();
        var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        for (String line; (line = input.readLine()) != null; ) {
            for (String run : line.split(" ")) {
                String[] ends = run.split("-");
                var wanted = Checks.range(Integer.parseInt(ends[0]), Integer.parseInt(ends[1]));
                Checks.until(run + " are received", () -> received.containsAll(wanted));
            }
            System.out.println("received");
        }
    }
}
