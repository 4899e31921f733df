/* ckptfs status [MOUNTPOINT] */
#include "cli/command.h"
#include "cli/commands/prometheus.h"
#include "cli/term/output.h"

#include <inttypes.h>

#define LISTED_UPLOADS 10

static void print_sources(json_object *status)
{
    output_line(STYLE_BOLD, "Sources");
    JSON_FOR_EACH (source, status, "sources") {
        const char *state = json_text(source, "state");
        output_text(g_str_equal(state, "ok") ? STYLE_GOOD : STYLE_BAD, "  %-12s ", state);
        output_line(STYLE_PLAIN, "%s", json_text(source, "source"));
        output_field("", STYLE_BAD, json_text(source, "error"));
    }
}

static void print_cache(json_object *cache)
{
    g_autofree char *used = output_size_of(cache, "used_bytes");
    g_autofree char *capacity = output_size_of(cache, "capacity_bytes");
    g_autofree char *fill = g_strjoin(" of ", used, capacity, NULL);
    g_autofree char *rate = output_share_of(cache, "hit_rate");
    g_autofree char *read =
        output_size(json_get_count(cache, "hit_bytes") + json_get_count(cache, "missed_bytes"));
    g_autofree char *hits = rate ? g_strdup_printf("%s of %s read", rate, read) : NULL;
    bool has_room = json_get_count(cache, "capacity_bytes") > 0;
    output_line(STYLE_BOLD, "Cache");
    output_field("folder", STYLE_PLAIN, json_text(cache, "path"));
    output_field("used", has_room ? STYLE_PLAIN : STYLE_WARN,
                 has_room ? fill : "nothing can be kept there; working from memory");
    output_field("hit rate", STYLE_PLAIN, hits ? hits : "nothing remote has been read");
}

static void print_transfers(json_object *transfers)
{
    g_autofree char *now =
        g_strdup_printf("%" PRIu64 " running, %" PRIu64 " queued",
                        json_get_count(transfers, "running"), json_get_count(transfers, "queued"));
    g_autofree char *fetched = output_size_of(transfers, "fetched_bytes");
    g_autofree char *failed = output_counted(json_get_count(transfers, "failed"), "transfer");
    output_line(STYLE_BOLD, "Downloads");
    output_field("now", STYLE_PLAIN, now);
    output_field("fetched", STYLE_PLAIN, fetched);
    output_field("failed", STYLE_BAD, json_get_count(transfers, "failed") ? failed : NULL);
}

static void print_uploads(json_object *uploads)
{
    g_autofree char *done = output_size_of(uploads, "uploaded_bytes");
    g_autofree char *left = output_size_of(uploads, "pending_bytes");
    uint64_t count = json_get_count(uploads, "pending_count");
    g_autofree char *counted = output_counted(count, "upload");
    g_autofree char *pending = g_strjoin(", ", counted, left, NULL);
    output_line(STYLE_BOLD, "Uploads");
    output_field("to", STYLE_PLAIN, json_text(uploads, "target"));
    output_field("uploaded", STYLE_PLAIN, done);
    output_field("pending", count ? STYLE_WARN : STYLE_PLAIN, count ? pending : "nothing");
    unsigned listed = 0;
    JSON_FOR_EACH (item, uploads, "pending") {
        const char *cause = json_text(item, "error");
        if (cause || listed++ < LISTED_UPLOADS)
            output_field(json_text(item, "state"), cause ? STYLE_BAD : STYLE_PLAIN,
                         cause ? cause : json_text(item, "path"));
    }
    JSON_FOR_EACH (item, uploads, "unfinished") {
        g_autofree char *line =
            g_strjoin(": ", json_text(item, "path"), json_text(item, "reason"), NULL);
        output_field("unfinished", STYLE_WARN, line);
    }
}

static void print(json_object *status, const Options *options)
{
    if (options->prometheus) {
        prometheus_print(status);
        return;
    }
    g_autofree char *age = output_age_of(status, "started");
    output_text(STYLE_BOLD, "%s", json_text(status, "mountpoint"));
    output_line(STYLE_PLAIN, ": ckptfs %s, process %" PRIu64 ", up for %s",
                json_text(status, "ckptfs"), json_get_count(status, "pid"), age);
    print_sources(status);
    print_cache(json_member(status, "cache", json_type_object));
    print_transfers(json_member(status, "transfers", json_type_object));
    if (json_member(status, "uploads", json_type_object))
        print_uploads(json_member(status, "uploads", json_type_object));
    if (json_item(status, "recent", 0))
        output_line(STYLE_BOLD, "Recent problems");
    output_problems(status);
}

static ExitCode run(Options *options)
{
    if (options->json && options->prometheus)
        return command_misused("--json and --prometheus are two formats; choose one");
    return command_report(options, print);
}

const Command command_status = {
    .name = "status",
    .operands = "[MOUNTPOINT]",
    .most = 1,
    .summary = "Show the sources' health, the cache, transfers and recent errors",
    .example = "  ckptfs status /mnt/ckpt\n"
               "  ckptfs status --prometheus /mnt/ckpt > ckptfs.tmp && mv ckptfs.tmp ckptfs.prom\n",
    .options = (const Option[]){OPTION_JSON,
                                {"prometheus", NULL, option_parse_switch, AT(prometheus),
                                 "print Prometheus's text format"},
                                {0}},
    .run = run,
};
