import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.HashSet;
import java.util.HexFormat;
import java.util.List;
import java.util.Map;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.stream.IntStream;
import org.apache.storm.messaging.ConnectionWithStatus;
import org.apache.storm.messaging.IConnection;
import org.apache.storm.messaging.IConnectionCallback;
import org.apache.storm.messaging.IContext;
import org.apache.storm.messaging.TaskMessage;
import org.apache.storm.messaging.netty.BackPressureStatus;
import org.apache.storm.messaging.netty.Context;
import org.apache.storm.serialization.KryoValuesDeserializer;
import org.apache.storm.serialization.KryoValuesSerializer;
import org.apache.storm.tuple.Values;
import org.apache.storm.utils.Utils;

/**
 * Storm's own client, server and serializer, driven by the tests in interop.rs. It prints its
 * answers on lines that start with "= ", and exits when it has sent all, or its input ends.
 */
public final class StormPeer {
    private static final Map<String, Object> CONF = Utils.readDefaultConfig();
    private static final HexFormat HEX = HexFormat.of();
    private static final BufferedReader INPUT =
            new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));

    public static void main(String[] args) throws Exception {
        switch (args[0]) {
            case "client" -> client(Integer.parseInt(args[1]), Integer.parseInt(args[2]));
            case "server" -> server();
            case "kryo" -> kryo();
            default -> throw new IllegalArgumentException(args[0]);
        }
        System.exit(0);
    }

    /** Sends numbered tuple values to a port, once connected: Storm drops what is sent sooner. */
    private static void client(int port, int count) throws Exception {
        var client = (ConnectionWithStatus)
                context().connect("interop", "127.0.0.1", port, new AtomicBoolean[0]);
        for (int tries = 0; client.status() != ConnectionWithStatus.Status.Ready && tries < 6000; tries++) {
            Thread.sleep(10);
        }
        var kryo = new KryoValuesSerializer(CONF);
        client.send(IntStream.range(0, count)
                .mapToObj(n -> new TaskMessage(n % 32768, kryo.serialize(new Values("word " + n, (long) n))))
                .iterator());
        client.close();
    }

    /** Prints its port and then each message. Each line of input makes it report its load. */
    private static void server() throws Exception {
        var kryo = new KryoValuesDeserializer(CONF);
        IConnectionCallback print = batch -> {
            var lines = new StringBuilder();
            batch.forEach(m -> lines.append("= " + m.task() + " " + kryo.deserialize(m.message()) + "\n"));
            System.out.print(lines);
        };
        IConnection server = context().bind("interop", 0, print,
                () -> new BackPressureStatus("worker", new ArrayList<>(), new ArrayList<>(List.of(1))));
        System.out.println("= " + server.getPort());
        while (INPUT.readLine() != null) {
            server.sendLoadMetrics(new HashMap<>(Map.of(1, 0.5)));
        }
    }

    /** Prints values of the classes that we only read; then reads and rewrites each line of hex. */
    private static void kryo() throws Exception {
        var writer = new KryoValuesSerializer(CONF);
        var reader = new KryoValuesDeserializer(CONF);
        var readOnly = new Values('\u00e9', new HashSet<>(List.of(7)), new Values((short) 258, (byte) -2));
        System.out.println("= " + HEX.formatHex(writer.serialize(readOnly)));
        for (String line; (line = INPUT.readLine()) != null; ) {
            System.out.println("= " + HEX.formatHex(writer.serialize(reader.deserialize(HEX.parseHex(line)))));
        }
    }

    private static IContext context() {
        IContext context = new Context();
        context.prepare(CONF, null);
        return context;
    }
}
