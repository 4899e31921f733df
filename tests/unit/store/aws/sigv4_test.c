#include "store/aws/sigv4.h"

#include <criterion/criterion.h>

static char *authorization(const char *path, const char *query, char *token, const char *header)
{
    g_autoptr(GDateTime) time = g_date_time_new_utc(2025, 1, 1, 0, 0, 0);
    g_autoptr(GPtrArray) headers = g_ptr_array_new_with_free_func(g_free);
    g_ptr_array_add(headers, g_strdup(header));
    sigv4_sign(&(SigV4Request){"GET", "127.0.0.1:9000", path, query, "us-east-1", time, "s3", NULL},
               &(Credentials){.key_id = "id", .secret = "testsecret", .token = token}, headers);
    return g_strdup(headers->pdata[headers->len - 1]);
}

Test(sigv4, signatures_are_those_of_botocore)
{
    g_autofree char *object =
        authorization("/bkt/run%201/epoch%3D1%2B%C3%A9.ckpt", "", NULL, "range: bytes=0-1");
    cr_assert_str_eq(object,
                     "authorization: AWS4-HMAC-SHA256 Credential=id/20250101/us-east-1/s3/"
                     "aws4_request, SignedHeaders=host;x-amz-content-sha256;x-amz-date, Signature="
                     "3c0c045de2819b92dfbef4221097e65b674bb32d4308cf8249128de964eecff6");
    g_autofree char *listing =
        authorization("/bkt", "delimiter=%2F&list-type=2&prefix=a%2Bb%2F", NULL, "accept: */*");
    cr_assert(g_str_has_suffix(listing,
                               "571b06395d941676960b9e0023fae355173be03861ed4b5bda95c6b280843bc5"));
}

Test(sigv4, every_amazon_header_is_signed_in_the_order_of_the_names)
{
    g_autofree char *header = authorization("/bkt", "", "token", "x-amz-date-b: 1");
    cr_assert_not_null(strstr(header, ";x-amz-date;x-amz-date-b;x-amz-security-token,"));
}
