#include "cli/commands/prometheus.h"

#include <stdio.h>

/* A name that ends in "_total" is a counter. A number that the status lacks is left out. */
static const struct {
    const char *name, *section, *key, *help;
} metrics[] = {
    {"start_time_seconds", NULL, "started", "When the daemon started."},
    {"errors_total", NULL, "errors", "Errors that were logged."},
    {"inodes", NULL, "inodes", "Files, folders and links that the kernel remembers."},
    {"cache_used_bytes", "cache", "used_bytes", "What the cache's folder holds."},
    {"cache_capacity_bytes", "cache", "capacity_bytes", "What the cache's folder can hold."},
    {"cache_unwritten_bytes", "cache", "unwritten_bytes", "In memory until the disk takes them."},
    {"cache_hit_bytes_total", "cache", "hit_bytes", "Remote bytes read with no wait for a store."},
    {"cache_missed_bytes_total", "cache", "missed_bytes", "Remote bytes read after a wait."},
    {"fetched_bytes_total", "transfers", "fetched_bytes", "Bytes fetched from the stores."},
    {"transfers_running", "transfers", "running", "Downloads under way."},
    {"transfers_queued", "transfers", "queued", "Downloads that wait for their turn."},
    {"transfers_failed_total", "transfers", "failed", "Downloads that gave up."},
    {"uploaded_bytes_total", "uploads", "uploaded_bytes", "Bytes uploaded."},
    {"uploads_pending", "uploads", "pending_count", "Checkpoints and files that await upload."},
    {"uploads_pending_bytes", "uploads", "pending_bytes", "What is left of them."},
    {"uploads_failing", "uploads", "failing_count", "Those whose last try failed."},
};

static void append_label(GString *labels, const char *name, const char *value)
{
    g_autofree char *valid = g_utf8_make_valid(value, -1);
    g_string_append_printf(labels, "%s%s=\"", labels->len ? "," : "", name);
    for (const char *c = valid; *c; c++) {
        if (strchr("\\\"\n", *c))
            g_string_append_c(labels, '\\');
        g_string_append_c(labels, *c == '\n' ? 'n' : *c);
    }
    g_string_append_c(labels, '"');
}

static void declare(const char *name, const char *help)
{
    printf("# HELP ckptfs_%s %s\n# TYPE ckptfs_%s %s\n", name, help, name,
           g_str_has_suffix(name, "_total") ? "counter" : "gauge");
}

static void print_sources(json_object *status, const char *common)
{
    declare("source_up", "Whether the source can be listed.");
    int position = 0; /* One address can be mounted twice, and each series must be unique. */
    JSON_FOR_EACH (source, status, "sources") {
        g_autoptr(GString) labels = g_string_new(common);
        append_label(labels, "source", json_text(source, "source"));
        printf("ckptfs_source_up{%s,position=\"%d\"} %d\n", labels->str, position++,
               g_str_equal(json_text(source, "state"), "ok"));
    }
}

void prometheus_print(json_object *status)
{
    g_autoptr(GString) labels = g_string_new(NULL);
    append_label(labels, "mountpoint", json_text(status, "mountpoint"));
    print_sources(status, labels->str);
    for (size_t i = 0; i < G_N_ELEMENTS(metrics); i++) {
        json_object *section =
            metrics[i].section ? json_member(status, metrics[i].section, json_type_object) : status;
        json_object *value = json_member(section, metrics[i].key, json_type_int);
        if (!value)
            continue;
        declare(metrics[i].name, metrics[i].help);
        printf("ckptfs_%s{%s} %s\n", metrics[i].name, labels->str, json_object_get_string(value));
    }
    append_label(labels, "version", json_text(status, "ckptfs"));
    declare("build_info", "The daemon's version.");
    printf("ckptfs_build_info{%s} 1\n", labels->str);
}
