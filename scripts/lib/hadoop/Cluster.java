import java.io.BufferedReader;
import java.io.DataOutputStream;
import java.io.File;
import java.io.FileOutputStream;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.OutputStream;
import java.net.URI;
import java.util.List;
import java.util.logging.LogManager;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.hdfs.MiniDFSCluster;
import org.apache.hadoop.hdfs.MiniDFSNNTopology;
import org.apache.hadoop.hdfs.server.namenode.NameNode;
import org.apache.hadoop.hdfs.server.namenode.ha.ConfiguredFailoverProxyProvider;
import org.apache.hadoop.io.Text;
import org.apache.hadoop.security.Credentials;
import org.apache.hadoop.security.token.Token;

/** Hadoop's own test cluster. scripts/hdfs-server starts it, and describes the arguments. */
public final class Cluster {
    private static final String SERVICE = "loopback";

    public static void main(String[] args) throws Exception {
        LogManager.getLogManager().reset(); // Jersey chatters on the standard error.
        File folder = new File(args[0]).getAbsoluteFile();
        File data = new File(folder, "dfs");
        List<String> options = List.of(args).subList(1, args.length);
        boolean ha = options.contains("--ha");
        Configuration conf = configure(options);
        MiniDFSCluster.Builder builder = new MiniDFSCluster.Builder(conf, data);
        if (ha) {
            builder.nnTopology(new MiniDFSNNTopology().addNameservice(
                    new MiniDFSNNTopology.NSConf(SERVICE)
                            .addNN(new MiniDFSNNTopology.NNConf("nn0"))
                            .addNN(new MiniDFSNNTopology.NNConf("nn1"))));
        }
        MiniDFSCluster cluster = builder.format(ha || !data.exists()).storagesPerDatanode(1).build();
        cluster.waitActive();
        if (ha) {
            cluster.transitionToActive(0);
        }
        cluster.waitClusterUp();
        writeClientSettings(cluster, options, new File(folder, "conf"));
        URI address = new URI("webhdfs://127.0.0.1:" + cluster.getNameNode(0).getHttpAddress().getPort());
        proveWritable(FileSystem.get(address, conf));
        System.out.println(address);
        if (ha) {
            obey(cluster);
        }
        Thread.currentThread().join();
    }

    private static Configuration configure(List<String> options) {
        Configuration conf = new Configuration();
        conf.set("dfs.namenode.https-address", "127.0.0.1:0");
        conf.set("dfs.datanode.https.address", "127.0.0.1:0");
        conf.set("dfs.namenode.safemode.extension", "0");
        conf.set("dfs.heartbeat.interval", "1");
        // Otherwise a client that closes a file sleeps for 400 ms if the datanode is a little late.
        conf.set("dfs.client.block.write.locateFollowingBlock.initial.delay.ms", "5");
        conf.set("dfs.client.block.write.locateFollowingBlock.retries", "12");
        // A gateway that this user runs may act for others.
        for (String list : List.of("hosts", "users")) {
            conf.set("hadoop.proxyuser." + System.getProperty("user.name") + "." + list, "*");
        }
        return withOptions(conf, options);
    }

    private static Configuration withOptions(Configuration conf, List<String> options) {
        for (String option : options) {
            String[] pair = option.split("=", 2);
            if (pair.length == 2) {
                conf.set(pair[0], pair[1]);
            }
        }
        return conf;
    }

    private static void proveWritable(FileSystem files) throws IOException {
        Path path = new Path("/.ready");
        try (OutputStream out = files.create(path, true, 4096, (short) 1, 1 << 20)) {
            out.write(0);
        }
        files.delete(path, false);
    }

    private static void writeClientSettings(MiniDFSCluster cluster, List<String> options, File folder)
            throws IOException {
        Configuration site = withOptions(new Configuration(false), options);
        site.set("fs.defaultFS", "hdfs://" + SERVICE);
        site.set("dfs.nameservices", SERVICE);
        site.set("dfs.http.policy", cluster.getConfiguration(0).get("dfs.http.policy"));
        // Without these two, Hadoop's own clients take the nameservice for a host.
        site.set("dfs.ha.namenodes." + SERVICE, cluster.getNumNameNodes() > 1 ? "nn0,nn1" : "nn0");
        site.set("dfs.client.failover.proxy.provider." + SERVICE, ConfiguredFailoverProxyProvider.class.getName());
        for (int i = 0; i < cluster.getNumNameNodes(); i++) {
            NameNode node = cluster.getNameNode(i);
            String suffix = "." + SERVICE + ".nn" + i;
            site.set("dfs.namenode.rpc-address" + suffix, "127.0.0.1:" + node.getNameNodeAddress().getPort());
            site.set("dfs.namenode.http-address" + suffix, "127.0.0.1:" + node.getHttpAddress().getPort());
            if (node.getHttpsAddress() != null) {
                site.set("dfs.namenode.https-address" + suffix, "127.0.0.1:" + node.getHttpsAddress().getPort());
            }
        }
        folder.mkdirs();
        try (OutputStream out = new FileOutputStream(new File(folder, "hdfs-site.xml"))) {
            site.writeXml(out);
        }
    }

    private static void obey(MiniDFSCluster cluster) throws IOException {
        BufferedReader input = new BufferedReader(new InputStreamReader(System.in));
        for (String line; (line = input.readLine()) != null; ) {
            if (!line.matches("(active|standby|observer|stop) [01]|save (writable|protobuf) \\S+ .+")) {
                System.out.println("unknown command; see --help");
                continue;
            }
            String[] words = line.split(" ", 4);
            switch (words[0]) {
                case "active" -> cluster.transitionToActive(Integer.parseInt(words[1]));
                case "standby" -> cluster.transitionToStandby(Integer.parseInt(words[1]));
                case "observer" -> cluster.transitionToObserver(Integer.parseInt(words[1]));
                case "stop" -> cluster.shutdownNameNode(Integer.parseInt(words[1]));
                default -> saveToken(words[1], words[2], words[3]);
            }
            System.out.println("done");
        }
    }

    /** Writes the file that a YARN container gets: this cluster's token among others. */
    private static void saveToken(String format, String text, String path) throws IOException {
        Credentials credentials = new Credentials();
        for (String name : List.of("before", SERVICE, "other")) {
            Token<?> token = new Token<>(new byte[200], new byte[20], new Text(), new Text());
            if (name.equals(SERVICE)) {
                token.decodeFromUrlString(text);
            }
            token.setKind(new Text("HDFS_DELEGATION_TOKEN"));
            token.setService(new Text("ha-hdfs:" + name));
            credentials.addToken(token.getService(), token);
        }
        credentials.addSecretKey(new Text("key"), new byte[8]);
        try (DataOutputStream out = new DataOutputStream(new FileOutputStream(path))) {
            credentials.writeTokenStorageToStream(out, Credentials.SerializedFormat.valueOf(format.toUpperCase()));
        }
    }
}
