import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.lang.reflect.InvocationTargetException;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Future;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.AlterConfigOp;
import org.apache.kafka.clients.admin.ConfigEntry;
import org.apache.kafka.clients.admin.ConsumerGroupDescription;
import org.apache.kafka.clients.admin.MemberDescription;
import org.apache.kafka.clients.admin.NewPartitions;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.admin.RecordsToDelete;
import org.apache.kafka.clients.admin.RemoveMembersFromConsumerGroupOptions;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.clients.producer.RecordMetadata;
import org.apache.kafka.common.KafkaException;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.config.ConfigResource;
import org.apache.kafka.common.errors.FencedInstanceIdException;
import org.apache.kafka.common.serialization.IntegerDeserializer;
import org.apache.kafka.common.serialization.IntegerSerializer;

/**
 * What Kafka's Java client can do, old or new. Each public method is a scenario, and pytest runs it as a test.
 *
 * <p>To each line of input, "METHOD TOPIC SETTING=VALUE..." with tabs between, it answers "passed" or "failed", with
 * the cause on stderr. The settings are for every client, and the group has the topic's name.
 */
final class KafkaScenarios {
    static final Duration POLL = Duration.ofMillis(20);

    final String topic;
    final Admin admin;
    private final Map<String, Object> settings = new HashMap<>();
    private final List<AutoCloseable> clients = new ArrayList<>();

    KafkaScenarios(String topic, List<String> settings) {
        this.topic = topic;
        settings.stream().map(it -> it.split("=", 2)).forEach(it -> this.settings.put(it[0], it[1]));
        admin = kept(Admin.create(this.settings));
    }

    public static void main(String[] args) throws Exception {
        var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        for (String line; (line = input.readLine()) != null; ) {
            var words = List.of(line.split("\t"));
            var scenario = new KafkaScenarios(words.get(1), words.subList(2, words.size()));
            String verdict = "passed";
            try {
                KafkaScenarios.class.getMethod(words.get(0)).invoke(scenario);
            } catch (InvocationTargetException failure) {
                failure.getCause().printStackTrace();
                verdict = "failed";
            }
            scenario.close();
            System.out.println(verdict);
        }
        System.exit(0);
    }

    public void recordsOfEveryCodecComeBackAndAreFoundByTime() throws Exception {
        create(1);
        var codecs = List.of("none", "gzip", "snappy", "lz4", "zstd");
        long start = System.currentTimeMillis();
        List<Future<RecordMetadata>> receipts = new ArrayList<>();
        for (String codec : codecs) {
            var producer = producer("compression.type", codec, "client.id", codec + ",zone_id=b");
            for (int n : Checks.range(receipts.size(), receipts.size() + 20)) {
                var record = new ProducerRecord<>(topic, 0, start + n, n, n == 7 ? null : n);
                record.headers().add(codec, new byte[] {(byte) n});
                receipts.add(producer.send(record));
            }
            producer.flush();
        }
        var consumer = consumer("client.rack", "c");
        consumer.assign(List.of(partition(0)));
        var records = take(consumer, 100);
        for (int n : Checks.range(0, 100)) {
            var record = records.get(n);
            Checks.equal(List.of((long) n, (long) n), List.of(receipts.get(n).get().offset(), record.offset()));
            Checks.equal(List.of(n, start + n), List.of(record.key(), record.timestamp()));
            Checks.equal(n == 7 ? null : n, record.value());
            Checks.equal((byte) n, record.headers().lastHeader(codecs.get(n / 20)).value()[0]);
        }
        Checks.equal(65L, consumer.offsetsForTimes(Map.of(partition(0), start + 65)).get(partition(0)).offset());
    }

    public void eagerMembersSharePartitionsAndResumeAtCommits() throws Exception {
        share("RangeAssignor");
    }

    public void cooperativeMembersSharePartitionsAndResumeAtCommits() throws Exception {
        share("CooperativeStickyAssignor");
    }

    public void aStaticMemberTakesItsPlaceWithoutARebalance() throws Exception {
        create(1);
        var first = member("group.instance.id", "one", "client.id", "first");
        pollUntil(1, first);
        int generation = first.groupMetadata().generationId();
        var second = member("group.instance.id", "one");
        pollUntil(1, second);
        Checks.equal(generation, second.groupMetadata().generationId());
        Checks.refused(FencedInstanceIdException.class, () -> pollUntil(2, first));
        second.commitSync(offset(2));
        second.close();
        Checks.equal("one", describe().members().iterator().next().groupInstanceId().get());
        admin.removeMembersFromConsumerGroup(topic, new RemoveMembersFromConsumerGroupOptions()).all().get();
        Checks.equal("Empty", describe().state().toString());
    }

    public void groupsAreAdministered() throws Exception {
        create(1);
        var consumer = member("client.id", "reader");
        pollUntil(1, consumer);
        MemberDescription member = describe().members().iterator().next();
        Checks.equal("reader", member.clientId());
        Checks.equal(Set.of(partition(0)), member.assignment().topicPartitions());
        failsWith("GroupNotEmpty", admin.deleteConsumerGroups(List.of(topic)).all());
        failsWith("GroupSubscribedToTopic", admin.deleteConsumerGroupOffsets(topic, Set.of(partition(0))).all());
        failsWith("UnknownMemberId", admin.alterConsumerGroupOffsets(topic, offset(3)).all());
        consumer.close();

        admin.alterConsumerGroupOffsets(topic, offset(3)).all().get();
        Checks.equal(offset(3), admin.listConsumerGroupOffsets(topic).partitionsToOffsetAndMetadata().get());
        var groups = admin.listConsumerGroups().all().get();
        Checks.equal(1L, groups.stream().filter(it -> it.groupId().equals(topic)).count());
        admin.deleteConsumerGroupOffsets(topic, Set.of(partition(0))).all().get();
        Checks.equal(Map.of(), admin.listConsumerGroupOffsets(topic).partitionsToOffsetAndMetadata().get());
        admin.deleteConsumerGroups(List.of(topic)).all().get();
        failsWith("GroupIdNotFound", admin.deleteConsumerGroups(List.of(topic)).all());
    }

    public void topicsAreAdministered() throws Exception {
        create(1);
        failsWith("TopicExists", admin.createTopics(List.of(new NewTopic(topic, 1, (short) 1))).all());
        admin.createPartitions(Map.of(topic, NewPartitions.increaseTo(2))).all().get();
        var resource = new ConfigResource(ConfigResource.Type.TOPIC, topic);
        var change = new AlterConfigOp(new ConfigEntry("retention.ms", "86400000"), AlterConfigOp.OpType.SET);
        admin.incrementalAlterConfigs(Map.of(resource, List.of(change))).all().get();
        Checks.until("the changes show", () -> {
            var config = admin.describeConfigs(List.of(resource)).all().get().get(resource);
            var partitions = admin.describeTopics(List.of(topic)).allTopicNames().get().get(topic).partitions();
            return config.get("retention.ms").value().equals("86400000") && partitions.size() == 2;
        });
        send(2, 0, 10);
        admin.deleteRecords(Map.of(partition(1), RecordsToDelete.beforeOffset(4))).all().get();
        var consumer = consumer();
        consumer.assign(List.of(partition(1)));
        Checks.equal(4L, take(consumer, 6).get(0).offset());
        consumer.close();
        admin.deleteTopics(List.of(topic)).all().get();
        Checks.until("the topic is gone", () -> !admin.listTopics().names().get().contains(topic));
    }

    public void transactionsAndCompactionAreRefused() throws Exception {
        var compacted = new NewTopic(topic, 1, (short) 1).configs(Map.of("cleanup.policy", "compact"));
        failsWith("InvalidConfiguration", admin.createTopics(List.of(compacted)).all());
        var refusal = Checks.refused(KafkaException.class, producer("transactional.id", topic)::initTransactions);
        Checks.check(refusal.toString().matches("(?s).*Transactional.*"), "it was refused with " + refusal);
    }

    private void share(String assignor) throws Exception {
        create(4);
        send(4, 0, 5);
        String[] choice = {"partition.assignment.strategy", "org.apache.kafka.clients.consumer." + assignor};
        var first = member(choice);
        take(first, 20);
        first.commitSync();
        var second = member(choice);
        pollUntil(2, first, second);
        Checks.equal(2, describe().members().size());

        send(4, 5, 10);
        Checks.equal(5, take(first, 10).get(0).value());
        Checks.equal(5, take(second, 10).get(0).value());
        first.commitSync();
        first.close();
        second.commitSync();
        pollUntil(4, second);
        send(4, 10, 11);
        Checks.equal(List.of(10, 10, 10, 10), take(second, 4).stream().map(ConsumerRecord::value).toList());
    }

    void create(int partitions) throws Exception {
        admin.createTopics(List.of(new NewTopic(topic, partitions, (short) 3))).all().get();
    }

    KafkaProducer<Integer, Integer> producer(String... more) {
        return kept(new KafkaProducer<>(with(Map.of(), more), new IntegerSerializer(), new IntegerSerializer()));
    }

    KafkaConsumer<Integer, Integer> member(String... more) {
        var consumer = consumer(more);
        consumer.subscribe(List.of(topic));
        return consumer;
    }

    private KafkaConsumer<Integer, Integer> consumer(String... more) {
        Map<String, Object> usual = Map.of(
                "group.id", topic,
                "auto.offset.reset", "earliest",
                "enable.auto.commit", false,
                "heartbeat.interval.ms", 100,
                "fetch.max.wait.ms", 50);
        return kept(new KafkaConsumer<>(with(usual, more), new IntegerDeserializer(), new IntegerDeserializer()));
    }

    private Map<String, Object> with(Map<String, Object> usual, String... more) {
        var all = new HashMap<>(settings);
        all.putAll(usual);
        for (int index = 0; index < more.length; index += 2) {
            all.put(more[index], more[index + 1]);
        }
        return all;
    }

    private <T extends AutoCloseable> T kept(T client) {
        clients.add(client);
        return client;
    }

    private void close() throws Exception {
        for (var client : clients) {
            client.close();
        }
    }

    private TopicPartition partition(int index) {
        return new TopicPartition(topic, index);
    }

    private Map<TopicPartition, OffsetAndMetadata> offset(long offset) {
        return Map.of(partition(0), new OffsetAndMetadata(offset, "note"));
    }

    private ConsumerGroupDescription describe() throws Exception {
        return admin.describeConsumerGroups(List.of(topic)).all().get().get(topic);
    }

    /** Sends these numbers to each partition. */
    private void send(int partitions, int from, int to) {
        var producer = producer();
        for (int partition : Checks.range(0, partitions)) {
            Checks.range(from, to).forEach(n -> producer.send(new ProducerRecord<>(topic, partition, n, n)));
        }
        producer.flush();
    }

    private static List<ConsumerRecord<Integer, Integer>> take(KafkaConsumer<Integer, Integer> consumer, int count)
            throws Exception {
        List<ConsumerRecord<Integer, Integer>> records = new ArrayList<>();
        Checks.until(count + " records have come", () -> {
            consumer.poll(POLL).forEach(records::add);
            return records.size() >= count;
        });
        Checks.equal(count, records.size());
        return records;
    }

    /** Until each has this many partitions. No record may come meanwhile. */
    private static void pollUntil(int partitions, KafkaConsumer<?, ?>... consumers) throws Exception {
        Checks.until("each member has " + partitions + " partitions", () -> {
            boolean isSettled = true;
            for (var consumer : consumers) {
                Checks.equal(0, consumer.poll(POLL).count());
                isSettled &= consumer.assignment().size() == partitions;
            }
            return isSettled;
        });
    }

    private static void failsWith(String error, Future<?> call) throws Exception {
        var cause = Checks.refused(ExecutionException.class, call::get).getCause();
        Checks.check(cause.getClass().getSimpleName().equals(error + "Exception"), "it failed with " + cause);
    }
}
