import io.debezium.engine.ChangeEvent;
import io.debezium.engine.DebeziumEngine;
import io.debezium.engine.format.Json;
import java.io.BufferedWriter;
import java.io.FileReader;
import java.io.FileWriter;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.io.Writer;
import java.nio.charset.StandardCharsets;
import java.util.List;
import java.util.Properties;

/** `ToFile PROPERTIES OUTPUT` appends each event of Debezium's embedded engine to a file. */
public class ToFile {
    public static void main(String[] arguments) throws IOException {
        Properties properties = new Properties();
        properties.load(new FileReader(arguments[0]));
        Writer output =
                new BufferedWriter(new FileWriter(arguments[1], StandardCharsets.UTF_8, true), 1 << 20);
        DebeziumEngine<ChangeEvent<String, String>> engine =
                DebeziumEngine.create(Json.class)
                        .using(properties)
                        .notifying((events, committer) -> write(events, committer, output))
                        .build();
        Runtime.getRuntime().addShutdownHook(new Thread(() -> close(engine)));
        engine.run();
    }

    private static void write(
            List<ChangeEvent<String, String>> events,
            DebeziumEngine.RecordCommitter<ChangeEvent<String, String>> committer,
            Writer output)
            throws InterruptedException {
        try {
            for (ChangeEvent<String, String> event : events) {
                output.write(event.value());
                output.write('\n');
                committer.markProcessed(event);
            }
            output.flush();
        } catch (IOException why) {
            throw new UncheckedIOException(why);
        }
        committer.markBatchFinished();
    }

    private static void close(DebeziumEngine<?> engine) {
        try {
            engine.close();
        } catch (IOException why) {
            throw new UncheckedIOException(why);
        }
    }
}
