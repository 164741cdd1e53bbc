import java.io.BufferedReader;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import org.apache.kafka.common.config.ConfigDef;
import org.apache.kafka.connect.connector.Task;
import org.apache.kafka.connect.data.Schema;
import org.apache.kafka.connect.source.SourceConnector;
import org.apache.kafka.connect.source.SourceRecord;
import org.apache.kafka.connect.source.SourceTask;

/**
 * Stands in for FileStreamSourceConnector: a record for each line of a file, with its offset. It
 * does no more than a connector must, so that what is measured is Connect itself.
 */
public class LineSource extends SourceConnector {
    private static final int BATCH = 2000;

    private Map<String, String> settings;

    @Override
    public String version() {
        return "1";
    }

    @Override
    public ConfigDef config() {
        return new ConfigDef();
    }

    @Override
    public void start(Map<String, String> settings) {
        this.settings = settings;
    }

    @Override
    public Class<? extends Task> taskClass() {
        return Reader.class;
    }

    @Override
    public List<Map<String, String>> taskConfigs(int most) {
        return List.of(settings);
    }

    @Override
    public void stop() {}

    public static class Reader extends SourceTask {
        private Map<String, String> partition;
        private String topic;
        private BufferedReader file;
        private long number;

        @Override
        public String version() {
            return "1";
        }

        @Override
        public void start(Map<String, String> settings) {
            partition = Map.of("file", settings.get("file"));
            topic = settings.get("topic");
            var saved = context.offsetStorageReader().offset(partition);
            try {
                file = Files.newBufferedReader(Path.of(settings.get("file")));
                for (; saved != null && number < (Long) saved.get("line"); number++) {
                    file.readLine();
                }
            } catch (IOException error) {
                throw new UncheckedIOException(error);
            }
        }

        @Override
        public List<SourceRecord> poll() throws InterruptedException {
            var records = new ArrayList<SourceRecord>(BATCH);
            try {
                for (String line; records.size() < BATCH && (line = file.readLine()) != null; ) {
                    var offset = Map.of("line", ++number);
                    records.add(new SourceRecord(partition, offset, topic, Schema.STRING_SCHEMA, line));
                }
            } catch (IOException error) {
                throw new UncheckedIOException(error);
            }
            if (records.isEmpty()) {
                Thread.sleep(100);
            }
            return records;
        }

        @Override
        public void stop() {}
    }
}
