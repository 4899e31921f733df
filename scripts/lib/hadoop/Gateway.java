import java.io.File;
import java.io.FileOutputStream;
import java.io.OutputStream;
import java.lang.reflect.Constructor;
import java.util.List;
import java.util.logging.LogManager;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.http.server.HttpFSServerWebServer;

/** Hadoop's HttpFS. scripts/httpfs-server starts it, and describes the arguments. */
public final class Gateway {
    public static void main(String[] args) throws Exception {
        LogManager.getLogManager().reset(); // Jersey chatters on the standard error.
        String folder = new File(args[0]).getAbsolutePath();
        for (String kind : new String[] {"home", "config", "log", "temp"}) {
            System.setProperty("httpfs." + kind + ".dir", folder);
        }
        Configuration site = new Configuration(false);
        site.set("httpfs.hadoop.config.dir", new File(args[1]).getAbsolutePath());
        for (String option : List.of(args).subList(2, args.length)) {
            String[] pair = option.split("=", 2);
            site.set(pair[0], pair[1]);
        }
        try (OutputStream out = new FileOutputStream(new File(folder, "httpfs-site.xml"))) {
            site.writeXml(out);
        }

        // Its own main() takes no settings from here, and would not tell which port it got.
        Constructor<HttpFSServerWebServer> constructor =
                HttpFSServerWebServer.class.getDeclaredConstructor(Configuration.class, Configuration.class);
        constructor.setAccessible(true);
        Class.forName(HttpFSServerWebServer.class.getName()); // This registers its defaults.
        Configuration conf = new Configuration();
        conf.set("httpfs.http.hostname", "127.0.0.1");
        conf.set("httpfs.http.port", "0");
        conf.set("hadoop.tmp.dir", folder);
        HttpFSServerWebServer server = constructor.newInstance(conf, new Configuration(false));
        server.start();
        System.out.println("webhdfs://127.0.0.1:" + server.getUrl().getPort());
        server.join();
    }
}
