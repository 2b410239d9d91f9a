import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.atomic.LongAdder;
import java.util.function.Consumer;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.PartitionInfo;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/** A new topic, with an idempotent producer in each of three zones, and a consumer in each for a third of the partitions. */
final class KafkaClients implements Clients {
    private static final List<String> ZONES = List.of("a", "b", "c");

    private final String url;
    private final String topic;
    private final int partitions;
    private final List<KafkaProducer<byte[], byte[]>> producers = new ArrayList<>();
    private final List<Thread> consumers = new ArrayList<>();
    /** By zone and partition: whether the producer's leader for it is in another zone. */
    private final boolean[][] isAbroad;
    private final LongAdder crossed = new LongAdder();
    private volatile boolean isClosing;

    KafkaClients(Map<String, String> settings, LongAdder delivered) throws Exception {
        url = settings.get("url");
        topic = settings.get("prefix");
        partitions = Integer.parseInt(settings.get("topics"));
        isAbroad = new boolean[ZONES.size()][partitions];
        try (Admin admin = Admin.create(Map.of("bootstrap.servers", url))) {
            Map<String, String> configs = settings.containsKey("wal") ? Map.of("geminga.wal", settings.get("wal")) : Map.of();
            admin.createTopics(List.of(new NewTopic(topic, partitions, (short) 3).configs(configs))).all().get();
        }
        for (int zone = 0; zone < ZONES.size(); zone++) {
            producers.add(producer(zone, Boolean.parseBoolean(settings.get("batched"))));
            KafkaConsumer<byte[], byte[]> consumer = consumer(zone);
            consumers.add(new Thread(() -> consume(consumer, delivered)));
        }
        consumers.forEach(Thread::start);
    }

    private Map<String, Object> standingIn(int zone) {
        return new HashMap<>(Map.of("bootstrap.servers", url, "client.id", "bench,zone_id=" + ZONES.get(zone), "enable.metrics.push", false));
    }

    private KafkaProducer<byte[], byte[]> producer(int zone, boolean batched) {
        Map<String, Object> config = standingIn(zone);
        config.putAll(Map.of("acks", "all", "enable.idempotence", true, "linger.ms", batched ? 100 : 0));
        if (batched) {
            config.putAll(Map.of("batch.size", 1_000_000, "max.request.size", 8 << 20, "buffer.memory", 128 << 20, "send.buffer.bytes", -1));
        }
        KafkaProducer<byte[], byte[]> producer = new KafkaProducer<>(config, new ByteArraySerializer(), new ByteArraySerializer());
        for (PartitionInfo partition : producer.partitionsFor(topic)) {
            isAbroad[zone][partition.partition()] = partition.leader() != null && !ZONES.get(zone).equals(partition.leader().rack());
        }
        return producer;
    }

    private KafkaConsumer<byte[], byte[]> consumer(int zone) {
        Map<String, Object> config = standingIn(zone);
        config.putAll(Map.of("client.rack", ZONES.get(zone), "auto.offset.reset", "earliest"));
        config.putAll(Map.of("max.partition.fetch.bytes", 4 << 20, "max.poll.records", 10_000, "receive.buffer.bytes", -1));
        KafkaConsumer<byte[], byte[]> consumer = new KafkaConsumer<>(config, new ByteArrayDeserializer(), new ByteArrayDeserializer());
        List<TopicPartition> own = new ArrayList<>();
        for (int partition = zone; partition < partitions; partition += ZONES.size()) {
            own.add(new TopicPartition(topic, partition));
        }
        consumer.assign(own);
        return consumer;
    }

    private void consume(KafkaConsumer<byte[], byte[]> consumer, LongAdder delivered) {
        while (!isClosing) {
            delivered.add(consumer.poll(Duration.ofMillis(200)).count());
        }
        consumer.close();
    }

    @Override
    public void send(long number, String key, byte[] payload, Consumer<Throwable> done) {
        int zone = (int) (number % ZONES.size());
        int partition = (int) (number / ZONES.size() % partitions);
        if (isAbroad[zone][partition]) {
            crossed.increment();
        }
        producers.get(zone).send(new ProducerRecord<>(topic, partition, null, payload), (stored, failure) -> done.accept(failure));
    }

    @Override
    public long crossed() {
        return crossed.sum();
    }

    @Override
    public void close() throws Exception {
        isClosing = true;
        for (Thread consumer : consumers) {
            consumer.join();
        }
        producers.forEach(KafkaProducer::close);
        try (Admin admin = Admin.create(Map.of("bootstrap.servers", url))) {
            admin.deleteTopics(List.of(topic)).all().get();
        }
    }
}
