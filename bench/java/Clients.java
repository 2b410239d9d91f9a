import java.util.function.Consumer;

/** The producers and consumers of a load, in one protocol. */
interface Clients {
    /** Sends the load's message of this number. {@code done} is given the failure, or null. */
    void send(long number, String key, byte[] payload, Consumer<Throwable> done);

    /** How many messages have been sent to a broker in another zone than their producer's, where that is known. */
    default long crossed() {
        return 0;
    }

    void close() throws Exception;
}
