#include "http/http.h"
#include "http/server.h"

#include <criterion/criterion.h>

static HttpReply *send_once(const HttpRequest *request, GError **error)
{
    Attempt attempt = {.stall_timeout = 20 * G_TIME_SPAN_SECOND};
    return http_send(request, &attempt, error);
}

Test(http, a_body_is_sent_with_any_method)
{
    const char *replies[] = {"HTTP/1.1 201 Created\r\nX-Mixed-Case:  yes \r\n\r\ndone", NULL};
    g_autoptr(Server) server = server_start(replies);
    g_autoptr(GBytes) body = g_bytes_new_static("payload", 7);
    g_autofree char *url = g_strconcat(server_url(server), "/a/../b", NULL);
    g_autoptr(HttpReply) reply =
        send_once(&(HttpRequest){.method = "PUT", .url = url, .body = body}, NULL);
    cr_assert_eq(reply->status, 201);
    cr_assert_str_eq(http_header(reply, "x-mixed-case"), "yes");
    cr_assert_str_eq(reply->body->str, "done");
    cr_assert(server_saw(server, 0, "PUT /a/../b "));
    cr_assert(server_saw(server, 0, "\r\n\r\npayload"));
}

Test(http, a_redirect_is_returned_and_not_followed)
{
    const char *replies[] = {"HTTP/1.1 307 Moved\r\nLocation: /other\r\n\r\n", NULL};
    g_autoptr(Server) server = server_start(replies);
    g_autoptr(HttpReply) reply =
        send_once(&(HttpRequest){.method = "GET", .url = server_url(server)}, NULL);
    cr_assert_eq(reply->status, 307);
    cr_assert_eq(server_request_count(server), 1);
}

Test(http, errors_keep_queries_and_header_values_to_themselves)
{
    const char *replies[] = {"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\ncut", NULL};
    g_autoptr(Server) server = server_start(replies);
    g_autofree char *url = g_strconcat(server_url(server), "/?token=hush", NULL);
    HttpRequest request = {.method = "GET", .url = url};
    g_autoptr(GError) cut = NULL;
    cr_assert_null(send_once(&request, &cut));
    cr_assert(error_is(cut, CKPT_ERROR_IO));
    cr_assert_null(strstr(cut->message, "hush"));

    g_autoptr(GPtrArray) headers = g_ptr_array_new();
    g_ptr_array_add(headers, "x-token: hush\r\nx-other: 1");
    request.headers = headers;
    g_autoptr(GError) broken = NULL;
    cr_assert_null(send_once(&request, &broken));
    cr_assert_null(strstr(broken->message, "hush"));
    cr_assert_eq(server_request_count(server), 1);
}

static void *stop_once_asked(void *server)
{
    while (server_request_count(server) == 0)
        g_usleep(1000);
    context_stop_all();
    return NULL;
}

Test(http, stopping_ends_a_stalled_exchange)
{
    const char *replies[] = {THEN_STALL, NULL};
    g_autoptr(Server) server = server_start(replies);
    GThread *stopper = g_thread_new("stopper", stop_once_asked, server);
    g_autoptr(GError) error = NULL;
    cr_assert_null(send_once(&(HttpRequest){.method = "GET", .url = server_url(server)}, &error));
    cr_assert_not_null(strstr(error->message, "stopping"));
    g_thread_join(stopper);
}
