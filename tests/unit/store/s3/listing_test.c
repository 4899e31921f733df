#include "store/s3/listing.h"

#include <criterion/criterion.h>

#define PAGE(inside) "<ListBucketResult>" inside "</ListBucketResult>"
#define LAST "<IsTruncated>false</IsTruncated>"
#define ENCODED "<EncodingType>url</EncodingType>"
#define OBJECT(key) "<Contents><Key>" key "</Key><Size>3</Size><ETag>&#34;e&#34;</ETag></Contents>"
#define FOLDER(key) "<CommonPrefixes><Prefix>" key "</Prefix></CommonPrefixes>"

static Listing *parse(const char *xml)
{
    Listing *listing = listing_new();
    g_autofree char *next = NULL;
    cr_assert(s3_listing_parse(xml, strlen(xml), "p/", listing, &next, NULL));
    cr_assert_null(next);
    return listing_finish(listing);
}

Test(s3_listing, a_file_has_its_size_time_and_bare_etag)
{
    g_autoptr(Listing) listing =
        parse(PAGE(LAST "<Prefix>p/</Prefix><Contents><Key>p/a</Key><Size>5000000000</Size>"
                        "<LastModified>2025-01-01T00:00:00.250Z</LastModified>"
                        "<ETag>&quot;x-2&quot;</ETag></Contents>"));
    cr_assert_eq(listing->count, 1);
    cr_assert_eq(listing->entries->size, 5000000000);
    cr_assert_eq(listing->entries->mtime, 1735689600250000000);
    cr_assert_str_eq(listing->entries->version, "x-2");
}

Test(s3_listing, names_are_decoded_only_if_the_page_says_that_they_are_encoded)
{
    g_autoptr(Listing) encoded = parse(PAGE(OBJECT("p/a+b%2B%C3%A9&amp;") LAST ENCODED));
    cr_assert_not_null(listing_find(encoded, "a b+é&"));
    g_autoptr(Listing) plain = parse(PAGE(OBJECT("p/a+b%2B") LAST));
    cr_assert_not_null(listing_find(plain, "a+b%2B"));
}

Test(s3_listing, markers_and_impossible_names_are_left_out_and_a_folder_beats_a_file)
{
    g_autoptr(Listing) listing = parse(PAGE(LAST ENCODED OBJECT("p/") OBJECT("p/a") OBJECT(
        "p/n%00") OBJECT("p/.") FOLDER("p/a/") FOLDER("p//") FOLDER("p/../")));
    cr_assert_eq(listing->count, 1);
    cr_assert_eq(listing_find(listing, "a")->kind, ENTRY_DIR);
}

Test(s3_listing, a_broken_page_is_a_failure_that_adds_nothing)
{
    const char *pages[] = {
        "",
        "<html>Sign in</html>",
        "<ListBucketResult>" LAST OBJECT("p/a"),
        PAGE(OBJECT("p/a")),
        PAGE(OBJECT("p/a") "<IsTruncated>true</IsTruncated>"),
        PAGE(LAST OBJECT("p/a") OBJECT("elsewhere/b")),
        PAGE(LAST ENCODED OBJECT("p/a%zz")),
        PAGE(LAST "<Contents><Key>p/a</Key><Size>-1</Size><ETag>e</ETag></Contents>"),
        PAGE(LAST "<Contents><Key>p/a</Key><Size>1</Size></Contents>"),
        PAGE(LAST "<Contents><Key>p/a</Key><Size>1</Size><ETag>a&#10;b</ETag></Contents>"),
        PAGE(LAST "<Contents/>"),
        "<!DOCTYPE a [<!ENTITY b 'c'>]>" PAGE(LAST),
    };
    for (size_t i = 0; i < G_N_ELEMENTS(pages); i++) {
        g_autoptr(Listing) listing = listing_new();
        g_autoptr(GError) error = NULL;
        char *next = NULL;
        cr_assert_not(s3_listing_parse(pages[i], strlen(pages[i]), "p/", listing, &next, &error));
        cr_assert(error_is(error, CKPT_ERROR_IO), "%s", pages[i]);
        cr_assert_eq(listing_finish(listing)->count, 0);
    }
}
