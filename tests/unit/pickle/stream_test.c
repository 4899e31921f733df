#include "format/fixtures.h"
#include "pickle/read.h"

/* An object whose state is a list with these items. */
#define RECORD(items) "h\0)\x81](" items "eb"
#define START                                                                                      \
    "cm\nRecord\nq\0"                                                                              \
    "0]("

/* A record stands for its number of items, and an empty one is left out. */
static bool count_items(G_GNUC_UNUSED void *data, const Value *object, int64_t *fate,
                        G_GNUC_UNUSED GError **error)
{
    size_t count = value_count(object->object->state);
    *fate = count > 0 ? (int64_t)count : RECORD_LEFT_OUT;
    return true;
}

static const Value *read_stream(Graph *graph, Blob *file, GError **error)
{
    g_auto(PickleStream) stream = {.file = file, .digest = count_items};
    return pickle_read(&(PickleInput){.name = "p", .graph = graph, .stream = &stream}, error);
}

/* Several windows long, with each kind of token across the edge of one. */
static Blob *many_records(size_t count, const char *ending, size_t len)
{
    g_autoptr(GString) pickle = g_string_new_len(BYTES(START));
    for (size_t i = 0; i < count; i++)
        g_string_append_len(pickle,
                            BYTES(RECORD(TEXT("\5", "hjc.h") "\x94"
                                                             "cm\nother\nM\1\1") RECORD("")));
    g_string_append_len(pickle, ending, (gssize)len);
    return probe_new(fixture_blob(pickle->str, pickle->len));
}

Test(pickle_stream, records_give_their_memory_back)
{
    g_autoptr(Graph) graph = graph_new();
    g_autoptr(Blob) file = many_records(100000, BYTES("e."));
    const Value *list = read_stream(graph, file, NULL);
    cr_assert_eq(value_count(list), 100000);
    for (size_t i = 0; i < value_count(list); i++)
        cr_assert_eq(value_item(list, i)->integer, 3);
    cr_assert_lt(graph_cost(graph), 30 * value_count(list));
}

Test(pickle_stream, what_escapes_from_a_record_survives_it)
{
    g_autoptr(Graph) graph = graph_new();
    g_autoptr(Blob) file =
        fixture_blob(BYTES(START RECORD(TEXT("\6", "shared") "q\1") "]q\2" RECORD(
            "h\2" TEXT("\5", "added") "a") RECORD(TEXT("\20", "over all of that")) "h\1e."));
    const Value *list = read_stream(graph, file, NULL);
    cr_assert_str_eq(value_text(value_at(list, "-1")), "shared");
    cr_assert_str_eq(value_text(value_at(list, "1.0")), "added");
}

Test(pickle_stream, every_failed_read_is_passed_on)
{
    for (size_t number = 1; number <= 4; number++) {
        g_autoptr(Graph) graph = graph_new();
        g_autoptr(Blob) file = many_records(40000, BYTES("e."));
        probe(file)->fail_at = number;
        GError *error = NULL;
        cr_assert_null(read_stream(graph, file, &error));
        assert_error(&error, CKPT_ERROR_IO, "made to fail");
    }
}

Test(pickle_stream, damage_past_the_first_window)
{
    g_autoptr(Graph) graph = graph_new();
    g_autoptr(Blob) cut = many_records(40000, BYTES("X\0\0\0\1e."));
    GError *error = NULL;
    cr_assert_null(read_stream(graph, cut, &error));
    assert_error(&error, CKPT_ERROR_INCOMPLETE, "cut short");
    g_autoptr(Blob) odd = many_records(40000, BYTES("\xff"));
    g_autofree char *where = g_strdup_printf("before its byte %zu", (size_t)odd->size);
    cr_assert_null(read_stream(graph, odd, &error));
    assert_error(&error, CKPT_ERROR_FORMAT, where);
}
