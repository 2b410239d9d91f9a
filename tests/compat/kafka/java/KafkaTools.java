import java.io.BufferedReader;
import java.io.FileInputStream;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.lang.reflect.InvocationTargetException;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import org.apache.kafka.common.utils.internals.Exit;

/**
 * Runs Kafka's command-line tools one after another in one JVM, since that is slow to start.
 *
 * <p>Each line of input is a tool's input file, output file, class and arguments, with tabs between. It answers with
 * the tool's exit code.
 */
final class KafkaTools {
    private static final List<Integer> CODES = new ArrayList<>();
    private static final List<Runnable> HOOKS = new ArrayList<>();

    private static final class Exited extends Error {
        private static final long serialVersionUID = 1;
    }

    private KafkaTools() {}

    public static void main(String[] args) throws Exception {
        var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        var answers = System.out;
        Exit.setShutdownHookAdder((name, hook) -> HOOKS.add(hook));
        Exit.setExitProcedure((code, message) -> {
            CODES.add(code);
            throw new Exited();
        });
        for (String line; (line = input.readLine()) != null; ) {
            answers.println(run(line.split("\t")));
        }
        System.exit(0);
    }

    private static int run(String[] words) throws Exception {
        CODES.clear();
        HOOKS.clear();
        try (var in = new FileInputStream(words[0]);
                var out = new PrintStream(words[1], StandardCharsets.UTF_8)) {
            System.setIn(in);
            System.setOut(out);
            var main = Class.forName("org.apache.kafka.tools." + words[2]).getMethod("main", String[].class);
            try {
                main.invoke(null, (Object) Arrays.copyOfRange(words, 3, words.length));
                CODES.add(0);
            } catch (InvocationTargetException failure) {
                if (CODES.isEmpty()) {
                    failure.getCause().printStackTrace();
                    CODES.add(1);
                }
            }
            HOOKS.forEach(Runnable::run);
        }
        return CODES.get(0);
    }
}
