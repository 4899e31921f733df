#include "format/fixtures.h"

#include "archive/zip_write.h"

static const float record[] = {1, 2};

static bool probe_read(Blob *self, void *buf, size_t len, uint64_t offset, GError **error)
{
    Probe *p = probe(self);
    size_t number = ++p->reads;
    if (p->fail_at > 0 && (number == p->fail_at || (p->for_good && number > p->fail_at)))
        return fail(error, p->failure, "read %zu was made to fail", number);
    p->bytes_read += len;
    return blob_read(p->inner, buf, len, offset, error);
}

static void probe_prefetch(Blob *self, uint64_t len, uint64_t offset)
{
    probe(self)->prefetches++;
    probe(self)->hint_start = offset;
    probe(self)->hint_end = offset + len;
}

static void probe_destroy(Blob *self)
{
    blob_unref(probe(self)->inner);
}

Blob *probe_new(Blob *inner)
{
    static const BlobOps ops = {
        .read = probe_read, .prefetch = probe_prefetch, .destroy = probe_destroy};
    g_autofree char *id = g_uuid_string_random();
    Probe *p = blob_new(sizeof *p, &ops, inner->size, inner->name, id);
    p->inner = inner;
    p->failure = CKPT_ERROR_IO;
    return &p->base;
}

Blob *fixture_blob(const void *bytes, size_t len)
{
    g_autoptr(GBytes) copy = g_bytes_new(bytes, len);
    return blob_from_bytes(copy, "fixture");
}

Blob *fixture_random(GRand *rand, size_t len)
{
    g_autofree uint32_t *words = g_new(uint32_t, len / 4 + 1);
    for (size_t i = 0; i <= len / 4; i++)
        words[i] = g_rand_int(rand);
    return fixture_blob(words, len);
}

Blob *fixture_sample(const char *path)
{
    g_autofree char *full = g_build_filename(SAMPLES_DIR, "runs", path, NULL);
    g_autofree char *bytes = NULL;
    size_t len = 0;
    cr_assert(g_file_get_contents(full, &bytes, &len, NULL), "%s", full);
    return fixture_blob(bytes, len);
}

Blob *fixture_torch(const char *pickle, size_t len)
{
    g_autoptr(GBytes) bytes = g_bytes_new(pickle, len);
    g_autoptr(GPtrArray) records = blob_array_new();
    g_ptr_array_add(records, fixture_blob(record, sizeof record));
    return zip_write(bytes, records, "fixture", NULL);
}

Blob *fixture_legacy(const char *pickle, size_t len)
{
    g_autoptr(GString) file = g_string_new_len(
        BYTES("\x80\2\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19.\x80\2M\xe9\3.\x80\2}."));
    g_string_append_len(file, pickle, (gssize)len);
    g_string_append_len(file, BYTES("]" TEXT("\1", "0") "a.\2\0\0\0\0\0\0\0"));
    g_string_append_len(file, (const char *)record, sizeof record);
    return fixture_blob(file->str, file->len);
}

Blob *fixture_safetensors(const char *header, size_t data_len)
{
    uint64_t len = strlen(header);
    g_autoptr(GString) file = g_string_new_len((const char *)&len, sizeof len);
    g_string_append(file, header);
    for (size_t i = 0; i < data_len; i++)
        g_string_append_c(file, (char)i);
    return fixture_blob(file->str, file->len);
}

State *fixture_state(const char *pickle, size_t len)
{
    g_autoptr(Blob) file = fixture_torch(pickle, len);
    g_autoptr(GError) error = NULL;
    State *state = state_open_file(file, &error);
    cr_assert_null(error, "%s", error ? error->message : "");
    return state;
}

GBytes *fixture_read(Blob *blob)
{
    cr_assert_not_null(blob);
    GBytes *bytes = blob_read_all(blob, SIZE_MAX, NULL);
    cr_assert_not_null(bytes);
    return bytes;
}

Weights *fixture_find(State *state, GError **error)
{
    static const char *const known[] = {"state_dict", "model", NULL};
    return weights_find(
        state, &(WeightsQuery){.known = known, .guess = true, .option = "--weights-key"}, error);
}

View *fixture_view(const char *steps, State *const *states, size_t count, GError **error)
{
    g_autofree ViewInput *inputs = g_new(ViewInput, count);
    g_autoptr(GPtrArray) found = g_ptr_array_new_with_free_func((GDestroyNotify)weights_unref);
    for (size_t i = 0; i < count; i++) {
        Weights *weights = fixture_find(states[i], error);
        if (!weights)
            return NULL;
        g_ptr_array_add(found, weights);
        inputs[i] = (ViewInput){"checkpoint", (int64_t)i, .model = {weights, weights, NULL}};
    }
    ViewSpec spec = {.name = "view"};
    g_auto(GStrv) names = g_strsplit(steps, "/", -1);
    for (char **name = names; *name; name++)
        cr_assert(recipe_add(&spec.recipe, *name));
    g_autofree char *id = g_uuid_string_random();
    return view_new(&spec, id, inputs, count, NULL, error);
}

void assert_error(GError **error, CkptError code, const char *words)
{
    cr_assert_not_null(*error, "no error about '%s'", words);
    cr_assert(error_is(*error, code) && strstr((*error)->message, words), "not about '%s': %d, %s",
              words, (*error)->code, (*error)->message);
    g_clear_error(error);
}
