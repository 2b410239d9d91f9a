import java.util.Locale;
import java.util.Map;
import java.util.SplittableRandom;
import java.util.concurrent.Semaphore;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.LongAdder;
import java.util.concurrent.locks.LockSupport;
import org.HdrHistogram.Histogram;
import org.HdrHistogram.Recorder;

/** Sends messages, and counts them and their waits. The settings are the fields of Shape in load.py. */
final class Load {
    private static final long DRAIN_NANOS = TimeUnit.MINUTES.toNanos(2);

    private final Map<String, String> settings;
    private final Clients clients;
    private final LongAdder stored = new LongAdder();
    private final LongAdder failed = new LongAdder();
    private final LongAdder delivered = new LongAdder();
    private final Recorder waitedMicros = new Recorder(3);
    private final long createdAt = System.nanoTime();
    private final Semaphore window;
    private final Thread sender;
    private volatile boolean isStopping;

    Load(Map<String, String> settings) throws Exception {
        this.settings = settings;
        clients = settings.get("url").startsWith("pulsar") ? new PulsarClients(settings, delivered) : new KafkaClients(settings, delivered);
        window = new Semaphore(number("in_flight"));
        sender = new Thread(this::send);
        sender.start();
    }

    private int number(String name) {
        return Integer.parseInt(settings.get(name));
    }

    /** With a rate, a message's wait counts from the moment that it should have been sent. */
    private void send() {
        SplittableRandom random = new SplittableRandom(7);
        byte[][] payloads = new byte[number("payloads")][number("bytes")];
        for (byte[] payload : payloads) {
            random.nextBytes(payload);
        }
        int rate = number("rate");
        int keys = number("keys");
        long total = number("producers") == 0 ? 0 : Long.parseLong(settings.get("messages"));
        long first = System.nanoTime();
        try {
            for (long count = 0; count < total && !isStopping; count++) {
                long since = rate > 0 ? sleepUntil(first + count * TimeUnit.SECONDS.toNanos(1) / rate) : System.nanoTime();
                window.acquire();
                String key = keys > 0 ? Integer.toString(random.nextInt(keys)) : null;
                clients.send(count, key, payloads[(int) (count % payloads.length)], failure -> {
                    waitedMicros.recordValue((System.nanoTime() - since) / 1000);
                    (failure == null ? stored : failed).increment();
                    window.release();
                });
            }
        } catch (InterruptedException stopped) {
            Thread.currentThread().interrupt();
        }
    }

    private static long sleepUntil(long moment) throws InterruptedException {
        for (long left = moment - System.nanoTime(); left > 0; left = moment - System.nanoTime()) {
            LockSupport.parkNanos(left);
            if (Thread.interrupted()) {
                throw new InterruptedException();
            }
        }
        return moment;
    }

    /** Totals since the start, and the waits for receipts since the last sample. */
    String sample() {
        Histogram waits = waitedMicros.getIntervalHistogram();
        return String.format(Locale.ROOT,
                "{\"seconds\": %.4f, \"stored\": %d, \"failed\": %d, \"delivered\": %d, \"crossed\": %d, "
                        + "\"p50_ms\": %.3f, \"p99_ms\": %.3f, \"max_ms\": %.3f}",
                (System.nanoTime() - createdAt) / 1e9, stored.sum(), failed.sum(), delivered.sum(), clients.crossed(),
                waits.getValueAtPercentile(50) / 1e3, waits.getValueAtPercentile(99) / 1e3, waits.getMaxValue() / 1e3);
    }

    /** Stops sending, and gives what was sent two minutes to be stored and delivered. */
    void stop() throws Exception {
        isStopping = true;
        sender.join(5000);
        sender.interrupt();
        sender.join();
        long deadline = System.nanoTime() + DRAIN_NANOS;
        while (!isSettled() && System.nanoTime() < deadline) {
            Thread.sleep(20);
        }
        failed.add(number("in_flight") - window.availablePermits());
        clients.close();
    }

    private boolean isSettled() {
        return window.availablePermits() == number("in_flight") && (number("consumers") == 0 || delivered.sum() >= stored.sum());
    }
}
