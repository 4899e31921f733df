#include "base/text.h"
#include "cli/arguments.h"
#include "cli/command.h"

ExitCode command_fail(ExitCode code, const GError *error)
{
    g_autofree char *line = text_printable(error->message);
    fprintf(stderr, "ckptfs: %s\n", line);
    return code;
}

static void print_help(void)
{
    printf("Usage: ckptfs [mount] [OPTION...] SOURCE... MOUNTPOINT\n"
           "Show the checkpoints in the sources as one tree, with latest, best and averages.\n\n"
           "A SOURCE is one of these, and NAME=SOURCE puts it under NAME/:\n"
           "  FOLDER                       a local folder\n"
           "  s3://BUCKET/PREFIX           S3, with the keys that AWS's tools would use\n"
           "  hdfs://[CLUSTER]/PATH        HDFS, as the settings in HADOOP_CONF_DIR describe it\n"
           "  [s]webhdfs://HOST:PORT/PATH  HDFS, by the HTTP port of a namenode or a gateway\n"
           "  http[s]://HOST/FILE          one file on a web server\n\n"
           "Options, each also -o NAME=VALUE or a line of --config=FILE:\n");
    options_print_help(stdout);
    printf("\nExample:\n"
           "  ckptfs ./runs s3://bucket/runs /mnt/ckpt\n"
           "  ls -l /mnt/ckpt/exp1/avg/last-3/\n"
           "  fusermount3 -u /mnt/ckpt\n\n"
           "Exit codes: 0 done, 1 failed, 2 bad option, 3 bad source, 4 cannot mount.\n");
}

int main(G_GNUC_UNUSED int argc, char **argv)
{
    char **args = argv + 1;
    args += g_strcmp0(*args, "mount") == 0;
    g_auto(Options) options;
    options_init(&options);
    g_autoptr(GError) error = NULL;
    if (!arguments_parse(&options, args, &error))
        return command_fail(EXIT_USAGE, error);
    if (options.help)
        print_help();
    else if (options.version)
        puts(PACKAGE_STRING);
    else
        return command_mount(&options);
    return EXIT_OK;
}
