/* What S3 and WebHDFS answer. A broken reply is a failure, and never a verdict on the store. */
#include "fuzz.h"

#include "http/xml.h"
#include "store/hdfs/reply.h"
#include "store/s3/listing.h"

static void check_listing(Listing *listing)
{
    listing_finish(listing);
    for (size_t i = 0; i < listing->count; i++) {
        const Entry *entry = &listing->entries[i];
        require(listing_find(listing, entry->name) == entry && entry->size <= G_MAXINT64);
        require(entry->kind != ENTRY_FILE || entry->version);
    }
}

void fuzz_s3(GBytes *input)
{
    size_t len;
    const char *xml = g_bytes_get_data(input, &len);
    g_autoptr(Listing) listing = listing_new();
    g_autofree char *next = NULL;
    GError *error = NULL;
    bool ok = fuzz_expect(s3_listing_parse(xml, len, "p/", listing, &next, &error), CKPT_ERROR_IO,
                          &error);
    check_listing(listing);
    require(ok || listing->count == 0);
    g_free(xml_find(xml, len, "Error/Code"));
}

static void read_statuses(json_object *body)
{
    g_autoptr(Listing) listing = listing_new();
    g_autoptr(GError) error = NULL;
    const char *last;
    require(webhdfs_parse_listing(body, "", listing, &last, &error) || !error_is_permanent(error));
    check_listing(listing);
}

void fuzz_webhdfs(GBytes *input)
{
    static const long statuses[] = {400, 401, 403, 404, 500};
    size_t len;
    const char *bytes = g_bytes_get_data(input, &len);
    g_autoptr(GString) text = g_string_new_len(bytes, (gssize)len);
    g_autoptr(GHashTable) headers = g_hash_table_new(g_str_hash, g_str_equal);
    HttpReply reply = {
        .status = statuses[len % G_N_ELEMENTS(statuses)], .headers = headers, .body = text};
    g_autoptr(GError) error = NULL;
    require(!webhdfs_check(&reply, "s3cr3t", &error) && error && !error_is_permanent(error));
    require(!strstr(error->message, "s3cr3t"));
    g_clear_error(&error);
    webhdfs_wants_login(&reply);
    g_autoptr(json_object) body = webhdfs_json(&reply, &error);
    if (fuzz_expect(body, CKPT_ERROR_IO, &error))
        read_statuses(body);
}
