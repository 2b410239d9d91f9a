import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.util.List;
import org.apache.kafka.clients.producer.ProducerRecord;

/**
 * Sends numbered records to a member of a group, which commits after each poll and must never be rebalanced.
 *
 * <p>Usage: KafkaTraffic TOPIC SETTING=VALUE... To each line of input it answers "flowing", once records that were sent
 * after that line have been received and committed. Each must come once, in order.
 */
final class KafkaTraffic {
    private static final int STEP = 20;

    private static volatile int sent;
    private static volatile int committed;

    private KafkaTraffic() {}

    public static void main(String[] args) throws Exception {
        Thread.setDefaultUncaughtExceptionHandler((thread, failure) -> {
            failure.printStackTrace();
            Runtime.getRuntime().halt(1);
        });
        var clients = new KafkaScenarios(args[0], List.of(args).subList(1, args.length));
        clients.create(1);
        new Thread(() -> flow(clients)).start();
        var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        while (input.readLine() != null) {
            int wanted = sent + STEP;
            Checks.until(wanted + " records are committed", () -> committed >= wanted);
            System.out.println("flowing");
        }
        System.exit(0);
    }

    private static void flow(KafkaScenarios clients) {
        var producer = clients.producer();
        var consumer = clients.member();
        for (int received = 0; ; ) {
            producer.send(new ProducerRecord<>(clients.topic, sent++));
            for (var record : consumer.poll(KafkaScenarios.POLL)) {
                Checks.equal(List.of((long) received, received++), List.of(record.offset(), record.value()));
            }
            if (received > committed) {
                consumer.commitSync();
                Checks.equal(1, consumer.groupMetadata().generationId());
                committed = received;
            }
        }
    }
}
