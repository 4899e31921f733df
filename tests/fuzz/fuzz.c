/* One program holds every target, which saves a link for each. $FUZZ_TARGET chooses. */
#include "fuzz.h"

#include "archive/decompressed_blob.h"
#include "base/log.h"
#include "base/memo.h"
#include "tensor/block_cache.h"

/* Targets that share a function differ in their seeds, and so in the parser that they reach. */
static const struct {
    const char *name;
    void (*run)(GBytes *input);
} targets[] = {
    {"pickle", fuzz_pickle},     {"torch_zip", fuzz_file},
    {"torch_legacy", fuzz_file}, {"safetensors", fuzz_file},
    {"archive", fuzz_archive},   {"zero", fuzz_shards},
    {"dcp", fuzz_shards},        {"run", fuzz_run},
    {"names", fuzz_names},       {"s3", fuzz_s3},
    {"webhdfs", fuzz_webhdfs},   {"config", fuzz_config},
    {"aws", fuzz_aws},           {"hadoop", fuzz_hadoop},
    {"plain_pickle", fuzz_file}, {"flax", fuzz_file},
    {"npz", fuzz_file},          {"keras", fuzz_file},
    {"orbax", fuzz_orbax},       {"deepspeed", fuzz_shards},
    {"megatron", fuzz_shards},   {"dcp_forms", fuzz_shards},
    {"verl", fuzz_shards},       {"transformers", fuzz_transformers},
};

static void (*chosen)(GBytes *input);
Cache *fuzz_cache;

int LLVMFuzzerInitialize(G_GNUC_UNUSED int *count, G_GNUC_UNUSED char ***arguments)
{
    for (size_t i = 0; i < G_N_ELEMENTS(targets); i++)
        if (g_strcmp0(g_getenv("FUZZ_TARGET"), targets[i].name) == 0)
            chosen = targets[i].run;
    if (!chosen) {
        g_printerr("FUZZ_TARGET names no target; run this through scripts/fuzz\n");
        exit(2);
    }
    g_log_set_always_fatal(G_LOG_LEVEL_CRITICAL | G_LOG_LEVEL_WARNING);
    require(log_to_file("/dev/null", NULL));
    fuzz_cache = cache_open(&(CacheOptions){"/dev/null/cache", -1, 0});
    block_cache_use_cache(fuzz_cache);
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    g_autoptr(GBytes) input = g_bytes_new(data, size);
    chosen(input);
    memo_clear();
    decoded_forget_all();
    return 0;
}

static bool settle(bool ok, bool is_expected, GError **error)
{
    if (ok ? *error != NULL : !is_expected)
        g_error("a call %s with the error: %s", ok ? "succeeded" : "failed",
                *error ? (*error)->message : "none");
    g_clear_error(error);
    return ok;
}

bool fuzz_judge(bool ok, GError **error)
{
    return settle(ok, error_is_permanent(*error), error);
}

bool fuzz_expect(bool ok, CkptError code, GError **error)
{
    return settle(ok, error_is(*error, code), error);
}

bool fuzz_sample(Blob *blob)
{
    require(blob->size <= G_MAXINT64);
    size_t len = MIN(blob->size, 509);
    g_autofree char *bytes = g_malloc(len);
    GError *error = NULL;
    for (int i = 0; i < 3 && len > 0; i++) {
        uint64_t offset = i == 2 ? blob->size - len : (blob->size - len) / 2 * i;
        blob_prefetch(blob, len, offset);
        if (!fuzz_judge(blob_read(blob, bytes, len, offset, &error), &error))
            return false;
    }
    return true;
}

char *fuzz_text(GBytes *input)
{
    size_t len;
    const char *bytes = g_bytes_get_data(input, &len);
    return g_strndup(len ? bytes : "", len);
}
