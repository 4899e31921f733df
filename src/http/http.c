#include "http/http.h"

#include <curl/curl.h>

#define BODY_LIMIT (16 << 20)
#define HEADER_LIMIT 256
#define IDLE_CONNECTIONS 128
#define POLL_MILLISECONDS 100
/* A connection that moves less than this within its stall timeout counts as stalled. */
#define SIGN_OF_LIFE 1024

typedef struct curl_slist HeaderList;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(HeaderList, curl_slist_free_all)

/* The multi handle keeps the socket, and lets us look up from a transfer more often than
 * curl_easy_perform() does. */
typedef struct {
    CURL *easy;
    CURLM *multi;
} Connection;

static GMutex pool_lock;
static GQueue pool;             /* Idle connections, the warmest first. */
static char *default_ca_bundle; /* Set before the first connection is given out. */

typedef struct {
    const HttpRequest *request;
    HttpReply *reply;
    CURL *easy;
    bool streaming; /* The stream has accepted the reply. */
    bool satisfied; /* The stream wants no more. */
    uint64_t read;  /* Of the request's content. */
    GError *error;  /* Why we ended the transfer. */
} Exchange;

/* The curl program reads these variables, but its library does not. */
static bool initialize(void)
{
    static const char *const names[] = {"CURL_CA_BUNDLE", "SSL_CERT_FILE"};
    for (size_t i = 0; i < G_N_ELEMENTS(names) && !default_ca_bundle; i++) {
        const char *path = g_getenv(names[i]);
        default_ca_bundle = path && *path ? g_canonicalize_filename(path, NULL) : NULL;
    }
    /* The portable build's libcurl has no authorities of its own, and uses the machine's. */
    static const char *const bundles[] = {"/etc/ssl/certs/ca-certificates.crt",
                                          "/etc/pki/tls/certs/ca-bundle.crt",
                                          "/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem"};
    const char *own = curl_version_info(CURLVERSION_NOW)->cainfo;
    bool is_missing = own && !g_file_test(own, G_FILE_TEST_EXISTS);
    for (size_t i = 0; is_missing && i < G_N_ELEMENTS(bundles) && !default_ca_bundle; i++)
        if (g_file_test(bundles[i], G_FILE_TEST_EXISTS))
            default_ca_bundle = g_strdup(bundles[i]);
    return curl_global_init(CURL_GLOBAL_DEFAULT) == CURLE_OK;
}

static Connection *connection_take(void)
{
    static bool initialized;
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&pool_lock);
    if (!initialized)
        initialized = initialize();
    if (pool.length > 0)
        return g_queue_pop_head(&pool);
    Connection *connection = g_new(Connection, 1);
    *connection = (Connection){curl_easy_init(), curl_multi_init()};
    curl_multi_setopt(connection->multi, CURLMOPT_MAXCONNECTS, 2L);
    return connection;
}

static void connection_free(Connection *connection)
{
    curl_easy_cleanup(connection->easy);
    curl_multi_cleanup(connection->multi);
    g_free(connection);
}

static void connection_return(Connection *connection)
{
    curl_easy_reset(connection->easy);
    g_mutex_lock(&pool_lock);
    g_queue_push_head(&pool, connection);
    Connection *surplus = pool.length > IDLE_CONNECTIONS ? g_queue_pop_tail(&pool) : NULL;
    g_mutex_unlock(&pool_lock);
    if (surplus)
        connection_free(surplus);
}

static size_t on_header(char *line, G_GNUC_UNUSED size_t one, size_t len, void *data)
{
    GHashTable *headers = ((Exchange *)data)->reply->headers;
    const char *colon = memchr(line, ':', len);
    if (len >= 5 && memcmp(line, "HTTP/", 5) == 0) {
        g_hash_table_remove_all(headers); /* Those were an interim reply's or a proxy's. */
    } else if (colon && g_hash_table_size(headers) < HEADER_LIMIT) {
        char *value = g_strndup(colon + 1, (size_t)(line + len - colon - 1));
        g_hash_table_insert(headers, g_ascii_strdown(line, colon - line), g_strstrip(value));
    }
    return len;
}

/* Once the headers are in, decides where the body goes. */
static bool begin_body(Exchange *exchange)
{
    HttpReply *reply = exchange->reply;
    if (reply->status)
        return true;
    curl_easy_getinfo(exchange->easy, CURLINFO_RESPONSE_CODE, &reply->status);
    const HttpStream *stream = exchange->request->stream;
    if (!stream || reply->status / 100 != 2)
        return true;
    exchange->streaming = stream->accept(stream->data, reply, &exchange->error);
    return exchange->streaming;
}

static size_t on_body(char *bytes, G_GNUC_UNUSED size_t one, size_t len, void *data)
{
    Exchange *exchange = data;
    if (exchange->error || exchange->satisfied || !begin_body(exchange))
        return 0;
    if (exchange->streaming) {
        const HttpStream *stream = exchange->request->stream;
        exchange->satisfied = !stream->write(stream->data, bytes, len);
        return exchange->satisfied ? 0 : len;
    }
    if (exchange->reply->body->len + len > BODY_LIMIT) {
        g_set_error(&exchange->error, CKPT_ERROR, CKPT_ERROR_IO,
                    "the server's reply is longer than %d MiB", BODY_LIMIT >> 20);
        return 0;
    }
    g_string_append_len(exchange->reply->body, bytes, (gssize)len);
    return len;
}

static size_t on_read(char *buf, G_GNUC_UNUSED size_t one, size_t len, void *data)
{
    Exchange *exchange = data;
    const HttpContent *content = exchange->request->content;
    len = MIN(len, content->blob->size - exchange->read);
    if (exchange->error || !blob_read(content->blob, buf, len, exchange->read, &exchange->error))
        return CURL_READFUNC_ABORT;
    exchange->read += len;
    *content->sent += len;
    return len;
}

/* libcurl starts over when a pooled connection turns out to be dead. */
static int on_rewind(void *data, curl_off_t offset, int origin)
{
    Exchange *exchange = data;
    if (offset != 0 || origin != SEEK_SET)
        return CURL_SEEKFUNC_FAIL;
    *exchange->request->content->sent -= exchange->read;
    exchange->read = 0;
    return CURL_SEEKFUNC_OK;
}

static void configure_content(Exchange *exchange)
{
    CURL *easy = exchange->easy;
    curl_off_t size = (curl_off_t)exchange->request->content->blob->size;
    curl_easy_setopt(easy, CURLOPT_UPLOAD, 1L);
    curl_easy_setopt(easy, CURLOPT_INFILESIZE_LARGE, size);
    curl_easy_setopt(easy, CURLOPT_UPLOAD_BUFFERSIZE, HTTP_PIECE_LIMIT);
    curl_easy_setopt(easy, CURLOPT_READFUNCTION, on_read);
    curl_easy_setopt(easy, CURLOPT_READDATA, exchange);
    curl_easy_setopt(easy, CURLOPT_SEEKFUNCTION, on_rewind);
    curl_easy_setopt(easy, CURLOPT_SEEKDATA, exchange);
}

static void configure(Exchange *exchange, HeaderList *headers)
{
    CURL *easy = exchange->easy;
    const HttpRequest *request = exchange->request;
    curl_easy_setopt(easy, CURLOPT_URL, request->url);
    curl_easy_setopt(easy, CURLOPT_PATH_AS_IS, 1L);
    curl_easy_setopt(easy, CURLOPT_HTTPHEADER, headers);
    curl_easy_setopt(easy, CURLOPT_USERAGENT, PACKAGE_NAME "/" PACKAGE_VERSION);
    curl_easy_setopt(easy, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1);
    curl_easy_setopt(easy, CURLOPT_NOSIGNAL, 1L);
#if LIBCURL_VERSION_NUM >= 0x075700
    /* Or dropping a transfer would wait for a name server that does not answer. */
    curl_easy_setopt(easy, CURLOPT_QUICK_EXIT, 1L);
#endif
    curl_easy_setopt(easy, CURLOPT_TCP_KEEPALIVE, 1L);
    curl_easy_setopt(easy, CURLOPT_BUFFERSIZE, HTTP_PIECE_LIMIT);
    curl_easy_setopt(easy, CURLOPT_HEADERFUNCTION, on_header);
    curl_easy_setopt(easy, CURLOPT_HEADERDATA, exchange);
    curl_easy_setopt(easy, CURLOPT_WRITEFUNCTION, on_body);
    curl_easy_setopt(easy, CURLOPT_WRITEDATA, exchange);
    curl_easy_setopt(easy, CURLOPT_CUSTOMREQUEST, request->method);
    curl_easy_setopt(easy, CURLOPT_NOBODY, (long)g_str_equal(request->method, "HEAD"));
    curl_easy_setopt(easy, CURLOPT_PROXY, request->proxy);
    const char *ca_bundle = request->ca_bundle ? request->ca_bundle : default_ca_bundle;
    if (ca_bundle) {
        curl_easy_setopt(easy, CURLOPT_CAINFO, ca_bundle);
        curl_easy_setopt(easy, CURLOPT_CAPATH, NULL);
    }
    if (request->negotiate) {
        curl_easy_setopt(easy, CURLOPT_HTTPAUTH, CURLAUTH_NEGOTIATE);
        curl_easy_setopt(easy, CURLOPT_USERPWD, ":");
    }
    if (request->content)
        configure_content(exchange);
    if (request->body) {
        gsize len;
        const void *bytes = g_bytes_get_data(request->body, &len);
        curl_easy_setopt(easy, CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t)len);
        curl_easy_setopt(easy, CURLOPT_POSTFIELDS, len ? bytes : "");
    }
}

static curl_off_t bytes_moved(CURL *easy)
{
    curl_off_t down = 0, up = 0;
    curl_easy_getinfo(easy, CURLINFO_SIZE_DOWNLOAD_T, &down);
    curl_easy_getinfo(easy, CURLINFO_SIZE_UPLOAD_T, &up);
    return down + up;
}

/* Returns libcurl's result, unless it sets exchange->error. */
static CURLcode drive(CURLM *multi, Exchange *exchange, Attempt *attempt)
{
    gint64 alive = g_get_monotonic_time();
    curl_off_t moved = 0;
    int running;
    while (curl_multi_perform(multi, &running) == CURLM_OK && running && !exchange->error &&
           attempt_is_wanted(attempt, &exchange->error)) {
        gint64 now = g_get_monotonic_time();
        if (bytes_moved(exchange->easy) >=
            moved + (exchange->request->is_slow ? 1 : SIGN_OF_LIFE)) {
            moved = bytes_moved(exchange->easy);
            alive = now;
        } else if (now - alive > attempt->stall_timeout) {
            attempt->stalled = true;
            return CURLE_OPERATION_TIMEDOUT;
        }
        curl_multi_poll(multi, NULL, 0, POLL_MILLISECONDS, NULL);
    }
    const CURLMsg *message = curl_multi_info_read(multi, &running);
    return message ? message->data.result : CURLE_FAILED_INIT;
}

/* libcurl's detailed messages may quote the address, so only its fixed ones are used. */
static bool explain(CURLcode code, const char *url, Attempt *attempt, GError **error)
{
    g_autofree char *host = NULL;
    g_uri_split_network(url, G_URI_FLAGS_ENCODED, NULL, &host, NULL, NULL);
    bool untrusted = code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_SSL_CACERT_BADFILE;
    attempt->permanent = untrusted || code == CURLE_URL_MALFORMAT;
    attempt->unreachable = code == CURLE_COULDNT_CONNECT || code == CURLE_COULDNT_RESOLVE_HOST ||
                           code == CURLE_COULDNT_RESOLVE_PROXY || code == CURLE_SSL_CONNECT_ERROR;
    return fail(error, CKPT_ERROR_IO, "%s: %s%s", host ? host : "the server",
                attempt->stalled ? "no answer" : curl_easy_strerror(code),
                untrusted ? "; add its authority to this machine's trusted certificates, or "
                            "name it in CURL_CA_BUNDLE"
                          : "");
}

/* libcurl reports a tunnel that was refused as a broken connection. */
static bool check_tunnel(CURL *easy, Attempt *attempt, GError **error)
{
    long status = 0;
    curl_easy_getinfo(easy, CURLINFO_HTTP_CONNECTCODE, &status);
    if (status < 300)
        return true;
    attempt->unreachable = true;
    attempt->permanent = !http_status_is_transient(status);
    return fail(error, CKPT_ERROR_IO, "the proxy answered HTTP %ld; check https_proxy and no_proxy",
                status);
}

static bool check_request(const HttpRequest *request, GError **error)
{
    if (g_ascii_strncasecmp(request->url, "http://", 7) != 0 &&
        g_ascii_strncasecmp(request->url, "https://", 8) != 0)
        return fail(error, CKPT_ERROR_USAGE, "the address must start with http:// or https://");
    for (guint i = 0; request->headers && i < request->headers->len; i++) {
        const char *header = request->headers->pdata[i];
        if (strpbrk(header, "\r\n"))
            return fail(error, CKPT_ERROR_USAGE, "the value for %.*s has a line break; remove it",
                        (int)strcspn(header, ":\r\n"), header);
    }
    return true;
}

static bool perform(Connection *connection, const HttpRequest *request, HttpReply *reply,
                    Attempt *attempt, GError **error)
{
    g_autoptr(HeaderList) headers = NULL;
    for (guint i = 0; request->headers && i < request->headers->len; i++)
        headers = curl_slist_append(headers, request->headers->pdata[i]);
    Exchange exchange = {.request = request, .reply = reply, .easy = connection->easy};
    configure(&exchange, headers);
    curl_multi_add_handle(connection->multi, connection->easy);
    CURLcode code = drive(connection->multi, &exchange, attempt);
    if (code == CURLE_OK && !exchange.error)
        begin_body(&exchange); /* The body may have been empty. */
    curl_multi_remove_handle(connection->multi, connection->easy);
    attempt->sent = MAX(attempt->sent, exchange.read);
    if (http_status_is_transient(reply->status))
        attempt->retry_after = http_retry_after(reply);
    if (request->content && reply->status / 100 != 2)
        on_rewind(&exchange, 0, SEEK_SET);
    if (exchange.error)
        return error_propagate(error, &exchange.error);
    if (code == CURLE_OK || exchange.satisfied)
        return true;
    return check_tunnel(connection->easy, attempt, error) &&
           explain(code, request->url, attempt, error);
}

HttpReply *http_send(const HttpRequest *request, Attempt *attempt, GError **error)
{
    if (!check_request(request, error))
        return NULL;
    Connection *connection = connection_take();
    if (!connection->easy || !connection->multi) {
        connection_free(connection);
        return fail_null(error, CKPT_ERROR_IO, "libcurl could not start a transfer");
    }
    g_autoptr(HttpReply) reply = g_new0(HttpReply, 1);
    reply->headers = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
    reply->body = g_string_new(NULL);
    bool replied = perform(connection, request, reply, attempt, error);
    connection_return(connection);
    context_get()->was_throttled |= reply->status == 429 || reply->status == 503;
    return replied ? g_steal_pointer(&reply) : NULL;
}

char *http_escape(const char *text, const char *keep)
{
    return g_uri_escape_string(text, keep, FALSE);
}
