import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Semaphore;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.LongAdder;
import java.util.function.IntFunction;
import org.apache.pulsar.client.api.Consumer;
import org.apache.pulsar.client.api.Message;
import org.apache.pulsar.client.api.Producer;
import org.apache.pulsar.client.api.PulsarClient;
import org.apache.pulsar.client.api.SubscriptionType;

/** Pulsar's producers and consumers, on numbered topics. */
final class PulsarClients implements Clients {
    private static final int OPENING_AT_ONCE = 100;

    private final Map<String, String> settings;
    private final LongAdder delivered;
    private final PulsarClient client;
    private final List<Producer<byte[]>> producers;

    PulsarClients(Map<String, String> settings, LongAdder delivered) throws Exception {
        this.settings = settings;
        this.delivered = delivered;
        client = PulsarClient.builder().serviceUrl(settings.get("url")).operationTimeout(2, TimeUnit.MINUTES).build();
        open(number("consumers"), this::consumer);
        producers = open(number("producers"), this::producer);
    }

    @Override
    public void send(long number, String key, byte[] payload, java.util.function.Consumer<Throwable> done) {
        var message = producers.get((int) (number % producers.size())).newMessage();
        if (key != null) {
            message.key(key);
        }
        message.value(payload).sendAsync().whenComplete((id, failure) -> done.accept(failure));
    }

    @Override
    public void close() throws Exception {
        client.close();
    }

    private int number(String name) {
        return Integer.parseInt(settings.get(name));
    }

    private String topic(int index) {
        return settings.get("prefix") + index % number("topics");
    }

    private <T> List<T> open(int perTopic, IntFunction<CompletableFuture<T>> one) throws InterruptedException {
        Semaphore turns = new Semaphore(OPENING_AT_ONCE);
        List<CompletableFuture<T>> opening = new ArrayList<>();
        for (int index = 0; index < perTopic * number("topics"); index++) {
            turns.acquire();
            opening.add(one.apply(index).whenComplete((opened, failure) -> turns.release()));
        }
        return opening.stream().map(CompletableFuture::join).toList();
    }

    private CompletableFuture<Consumer<byte[]>> consumer(int index) {
        boolean keyed = number("keys") > 0;
        return client.newConsumer().topic(topic(index)).subscriptionName(settings.get("subscription"))
                .subscriptionType(keyed ? SubscriptionType.Key_Shared : SubscriptionType.Exclusive).poolMessages(true)
                .messageListener((consumer, message) -> take(consumer, message, keyed)).subscribeAsync();
    }

    private void take(Consumer<byte[]> consumer, Message<byte[]> message, boolean keyed) {
        if (keyed) {
            consumer.acknowledgeAsync(message.getMessageId());
        } else {
            consumer.acknowledgeCumulativeAsync(message.getMessageId());
        }
        message.release();
        delivered.increment();
    }

    private CompletableFuture<Producer<byte[]>> producer(int index) {
        return client.newProducer().topic(topic(index)).enableBatching(Boolean.parseBoolean(settings.get("batched")))
                .sendTimeout(0, TimeUnit.SECONDS).blockIfQueueFull(true).createAsync();
    }
}
