import java.util.Map;
import java.util.Queue;
import java.util.Set;
import java.util.TreeMap;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.Semaphore;
import org.apache.storm.Config;
import org.apache.storm.LocalCluster;
import org.apache.storm.spout.ShellSpout;
import org.apache.storm.spout.SpoutOutputCollector;
import org.apache.storm.task.ShellBolt;
import org.apache.storm.task.TopologyContext;
import org.apache.storm.topology.BasicOutputCollector;
import org.apache.storm.topology.FailedException;
import org.apache.storm.topology.IRichBolt;
import org.apache.storm.topology.IRichSpout;
import org.apache.storm.topology.OutputFieldsDeclarer;
import org.apache.storm.topology.TopologyBuilder;
import org.apache.storm.topology.base.BaseBasicBolt;
import org.apache.storm.topology.base.BaseRichSpout;
import org.apache.storm.tuple.Fields;
import org.apache.storm.tuple.Tuple;
import org.apache.storm.tuple.Values;

/**
 * Runs the storm_shell example, whose path is the argument, in a LocalCluster. Lines that start with
 * "= " are the results. The cluster is in this process, so components share its static fields.
 */
public class ShellTopologies {
    static final int LINES = 2000;
    static final int SUBPROCESS_TIMEOUT_SECS = 5;

    static final Queue<Object> unsent = new ConcurrentLinkedQueue<>();
    static final Queue<Object> failedLines = new ConcurrentLinkedQueue<>();
    static final Semaphore linesDone = new Semaphore(0);
    static final Queue<Object> failedSentences = new ConcurrentLinkedQueue<>();
    static final Semaphore sentencesAcked = new Semaphore(0);
    static final Set<String> refused = ConcurrentHashMap.newKeySet();
    static final Map<String, Long> totals = new ConcurrentHashMap<>();

    static class RustBolt extends ShellBolt implements IRichBolt {
        private final Fields fields;

        RustBolt(String program, String... fields) {
            super(program);
            changeChildCWD(false);
            this.fields = new Fields(fields);
        }

        public void declareOutputFields(OutputFieldsDeclarer declarer) {
            declarer.declare(fields);
        }

        public Map<String, Object> getComponentConfiguration() {
            return null;
        }
    }

    static class RustSpout extends ShellSpout implements IRichSpout {
        RustSpout(String program) {
            super(program);
            changeChildCWD(false);
        }

        public void declareOutputFields(OutputFieldsDeclarer declarer) {
            declarer.declare(new Fields("sentence"));
        }

        public Map<String, Object> getComponentConfiguration() {
            return null;
        }

        public void ack(Object id) {
            super.ack(id);
            sentencesAcked.release();
        }

        public void fail(Object id) {
            super.fail(id);
            failedSentences.add(id);
        }
    }

    /** Replays a failed line, unless it is not text. */
    static class Lines extends BaseRichSpout {
        private SpoutOutputCollector collector;

        public void open(Map<String, Object> conf, TopologyContext context, SpoutOutputCollector collector) {
            this.collector = collector;
        }

        public void nextTuple() {
            Object line = unsent.poll();
            if (line != null) {
                collector.emit(new Values(line), line);
            }
        }

        public void ack(Object line) {
            linesDone.release();
        }

        public void fail(Object line) {
            failedLines.add(line);
            if (line instanceof String) {
                unsent.add(line);
            } else {
                linesDone.release();
            }
        }

        public void declareOutputFields(OutputFieldsDeclarer declarer) {
            declarer.declare(new Fields("line"));
        }
    }

    /** Adds up what it gets, and fails two particular texts once each. */
    static class Total extends BaseBasicBolt {
        public void execute(Tuple tuple, BasicOutputCollector collector) {
            String text = tuple.getString(0);
            if (Set.of("poison", "sentence 7").contains(text) && refused.add(text)) {
                throw new FailedException();
            }
            totals.merge(text, tuple.size() > 1 ? ((Number) tuple.getValue(1)).longValue() : 1, Long::sum);
        }

        public void declareOutputFields(OutputFieldsDeclarer declarer) {}
    }

    public static void main(String[] args) throws Exception {
        TopologyBuilder topology = new TopologyBuilder();
        topology.setSpout("lines", new Lines(), 2);
        topology.setBolt("split", new RustBolt(args[0], "word"), 2).shuffleGrouping("lines");
        topology.setBolt("count", new RustBolt(args[0], "word", "count"), 2)
            .fieldsGrouping("split", new Fields("word"))
            .addConfiguration(Config.TOPOLOGY_TICK_TUPLE_FREQ_SECS, 1);
        topology.setSpout("sentences", new RustSpout(args[0]), 2).setMaxSpoutPending(100);
        // A capital sorts before Storm's own components, and the others after.
        topology.setBolt("Total", new Total()).globalGrouping("count").globalGrouping("sentences");

        Config config = new Config();
        config.put("sentences.count", LINES);
        config.put("shell.debug", true);
        config.put(Config.TOPOLOGY_SUBPROCESS_TIMEOUT_SECS, SUBPROCESS_TIMEOUT_SECS);
        for (int line = 0; line < LINES; line++) {
            // The spaces make each line's log long, and each tuple too large for the pipe to take many.
            unsent.add("caf\u00e9 \"quoted\"\nend\n" + line + " ".repeat(200));
        }
        unsent.add("poison");
        unsent.add(42);

        new LocalCluster().submitTopology("shells", config, topology.createTopology());
        linesDone.acquire(LINES + 2);
        sentencesAcked.acquire(LINES);
        // Only heartbeats keep `split` alive through this silence.
        Thread.sleep((SUBPROCESS_TIMEOUT_SECS + 2) * 1000);
        unsent.add("last");
        linesDone.acquire();

        new TreeMap<>(totals).forEach((text, total) -> System.out.println("= " + total + " " + text));
        failedLines.stream().map(line -> "= failed line " + line).sorted().forEach(System.out::println);
        System.out.println("= failed sentences " + failedSentences.size());
        Runtime.getRuntime().halt(0);
    }
}
