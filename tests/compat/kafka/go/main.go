// Takes a topic through its life with sarama: creation, every codec, a consumer group, and deletion.
//
// Usage: sarama BOOTSTRAP TOPIC KAFKA_VERSION. It prints "passed", or else fails with the cause.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"reflect"
	"strconv"
	"strings"
	"time"

	"github.com/IBM/sarama"
)

const (
	// Long enough that only a hang reaches it.
	patience   = 90 * time.Second
	partitions = 2
	// To each partition, with each codec.
	batch = 10
)

var codecs = []sarama.CompressionCodec{
	sarama.CompressionNone, sarama.CompressionGZIP, sarama.CompressionSnappy,
	sarama.CompressionLZ4, sarama.CompressionZSTD,
}

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func equal[T any](wanted, got T) {
	if !reflect.DeepEqual(wanted, got) {
		log.Panicf("got %v in place of %v", got, wanted)
	}
}

func configure() *sarama.Config {
	config := sarama.NewConfig()
	config.Version = must(sarama.ParseKafkaVersion(os.Args[3]))
	config.Net.MaxOpenRequests = 1
	config.Producer.Idempotent = true
	config.Producer.RequiredAcks = sarama.WaitForAll
	config.Producer.Return.Successes = true
	config.Producer.Partitioner = sarama.NewManualPartitioner
	config.Consumer.Offsets.Initial = sarama.OffsetOldest
	config.Consumer.MaxWaitTime = 100 * time.Millisecond
	return config
}

// Each record's value is the offset that it should get.
func produce(bootstrap []string, topic string, codec sarama.CompressionCodec, first int) {
	config := configure()
	config.Producer.Compression = codec
	producer := must(sarama.NewSyncProducer(bootstrap, config))
	defer producer.Close()
	var messages []*sarama.ProducerMessage
	for number := range batch * partitions {
		value := sarama.StringEncoder(strconv.Itoa(first + number/partitions))
		message := sarama.ProducerMessage{Topic: topic, Partition: int32(number % partitions), Value: value}
		messages = append(messages, &message)
	}
	check(producer.SendMessages(messages))
	for number, message := range messages {
		equal(int64(first+number/partitions), message.Offset)
	}
}

// Reads the offsets from `first` to `end` of each partition that it is given.
type reader struct {
	first, end int64
	finished   chan struct{}
}

func (reader) Setup(sarama.ConsumerGroupSession) error { return nil }

func (reader) Cleanup(session sarama.ConsumerGroupSession) error {
	session.Commit()
	return nil
}

func (r reader) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	for offset := r.first; offset < r.end; offset++ {
		message := <-claim.Messages()
		equal(offset, message.Offset)
		equal(strconv.FormatInt(offset, 10), string(message.Value))
		session.MarkMessage(message, "")
	}
	r.finished <- struct{}{}
	<-session.Context().Done()
	return nil
}

func consume(bootstrap []string, topic string, first, end int64, meanwhile func()) {
	group := must(sarama.NewConsumerGroup(bootstrap, topic, configure()))
	session, stop := context.WithCancel(context.Background())
	finished := make(chan struct{})
	go func() {
		for range partitions {
			<-finished
		}
		meanwhile()
		stop()
	}()
	check(group.Consume(session, []string{topic}, reader{first, end, finished}))
	equal(context.Canceled, session.Err())
	check(group.Close())
}

func main() {
	time.AfterFunc(patience, func() { log.Panic("gave up waiting") })
	bootstrap, topic := strings.Split(os.Args[1], ","), os.Args[2]
	admin := must(sarama.NewClusterAdmin(bootstrap, configure()))
	check(admin.CreateTopic(topic, &sarama.TopicDetail{NumPartitions: partitions, ReplicationFactor: 3}, false))
	for round, codec := range codecs {
		produce(bootstrap, topic, codec, round*batch)
	}
	equal(partitions, must(admin.ListTopics())[topic].NumPartitions)

	end := int64(len(codecs) * batch)
	consume(bootstrap, topic, 0, 15, func() {})
	consume(bootstrap, topic, 15, end, func() {
		group := must(admin.DescribeConsumerGroups([]string{topic}))[0]
		equal("Stable 1", fmt.Sprint(group.State, " ", len(group.Members)))
	})
	equal("consumer", must(admin.ListConsumerGroups())[topic])
	equal(end, must(admin.ListConsumerGroupOffsets(topic, nil)).GetBlock(topic, 1).Offset)
	check(admin.DeleteConsumerGroup(topic))
	check(admin.DeleteTopic(topic))
	fmt.Println("passed")
}
